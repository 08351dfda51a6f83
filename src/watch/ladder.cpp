#include "watch/ladder.hpp"

#include "base/log.hpp"
#include "component/registry.hpp"
#include "os/mapping.hpp"
#include "watch/hooks.hpp"
#include "watch/kernel.hpp"
#include "watch/patch.hpp"
#include "watch/watchers.hpp"

namespace pinyard::watch {
namespace {

void log_if_off(std::string_view watcher, const Result<void>& outcome) noexcept {
  if (outcome) return;
  log::write(log::Level::warning, "the watcher ", watcher, " is off: ", outcome.error().message());
}

}  // namespace

void Ladder::climb(Watch mode) {
  // These take the dynamic loader's lock.
  survey();
  const auto watchers = component::all<component::Watcher>();

  std::vector<std::pair<std::string_view, Result<void>>> tried;
  {
    const Lock lock{mutex_};
    uses_.reserve(watchers.size());
    tried.reserve(watchers.size());
    if (strict_.load() == Footing::untried) {
      intake_.open();
      for (component::Watcher* watcher : watchers) {
        if (watcher != &hooks_watcher()) tried.emplace_back(watcher->name(), open(*watcher));
        if (watcher == &userfault_watcher()) status_.userfaultfd = tried.back().second;
      }
      strict_.store(status_.userfaultfd ? Footing::all : Footing::none);
    }
    if (mode == Watch::automatic && automatic_.load() == Footing::untried) {
      status_.hooks = open(hooks_watcher());
      patched_ = static_cast<bool>(status_.hooks);
      judge_hooks();
      tried.emplace_back(hooks_watcher().name(), status_.hooks);
    }
  }
  for (const auto& [name, outcome] : tried) log_if_off(name, outcome);
}

Result<void> Ladder::open(component::Watcher& watcher) {
  auto use = guarded([&] { return Use::open(watcher); });
  PINYARD_TRY(use);
  uses_.push_back(std::move(*use));
  return {};
}

Status Ladder::status() noexcept {
  const Lock lock{mutex_};
  if (patched_) judge_hooks();
  return status_;
}

void Ladder::retest_hooks() noexcept {
  if (!mutex_.try_lock()) return;
  if (patched_) {
    judge_hooks();
  } else {
    events_.take_suspicion();
  }
  events_.set(shut::testing_hooks, false);
  mutex_.unlock();
}

void Ladder::judge_hooks() noexcept {
  const bool rewritten = events_.take_suspicion();
  if (patched_) status_.hooks = test_hooks();

  Footing footing = Footing::all;
  if (status_.userfaultfd) {
    status_.rung = status_.hooks ? Rung::full : Rung::strict;
  } else if (status_.hooks) {
    // brk cannot be tried without upsetting malloc, and UCX makes it with a raw instruction.
    status_.rung = Rung::hooks_only;
    if (!is_diverted(SYS_brk)) footing = Footing::all_but_the_heap;
  } else {
    status_.rung = Rung::uncached;
    footing = Footing::none;
  }
  events_.set(shut::no_hooks, status_.rung == Rung::strict);
  automatic_.store(footing);
  // With nothing behind the hooks, nobody knows what went unseen since the code was rewritten.
  if (footing == Footing::none || (rewritten && !status_.userfaultfd)) delivery_.lose_watched();
  if (footing == Footing::all_but_the_heap) delivery_.lose_watched(below_the_break());
  events_.set(shut::testing_hooks, false);
}

void Ladder::descend() noexcept {
  const Lock lock{mutex_};
  strict_.store(Footing::untried);
  automatic_.store(Footing::untried);
  delivery_.lose_watched();
  uses_.clear();
  intake_.close();
  patched_ = false;
  status_ = {};
  events_.set(shut::no_hooks, false);
}

Range below_the_break() noexcept { return {0, align_up(kernel(SYS_brk, 0), os::page_size())}; }

std::string_view name_of(Rung rung) noexcept {
  switch (rung) {
    case Rung::full: return "hooks and userfaultfd";
    case Rung::strict: return "userfaultfd alone";
    case Rung::hooks_only: return "hooks alone";
    case Rung::uncached: break;
  }
  return "none";
}

std::string_view cost_of(Rung rung) noexcept {
  switch (rung) {
    case Rung::full: return {};
    case Rung::strict: return "each cache hit makes a system call";
    case Rung::hooks_only: return "memory that is unmapped without libc can stay in a cache, stale";
    case Rung::uncached: break;
  }
  return "only pool memory is cached; other buffers are registered anew each time";
}

}  // namespace pinyard::watch
