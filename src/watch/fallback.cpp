#include "watch/fallback.hpp"

#include "base/lifetime.hpp"
#include "base/log.hpp"
#include "component/registry.hpp"
#include "settings/watch.hpp"
#include "watch/events/pin_trial.hpp"
#include "watch/hooks/arch/arch.hpp"
#include "watch/hooks/hooks.hpp"
#include "watch/hooks/libc_code.hpp"
#include "watch/state.hpp"
#include "watch/watchers.hpp"

namespace pinyard::watch {
namespace {

Result<void> require_setting(const settings::Flag& flag) noexcept {
  if (flag.get()) return {};
  return fail(Errc::unsupported, "the setting ", flag.declaration().key, " is off; turn it on");
}

Result<void> require_trust_in_libc() noexcept {
  if (settings::watch_trust_libc.get()) return {};
  return Error::literal(
      Errc::unsupported,
      "raw system calls would go unseen, so Watch::automatic caches only pools; if every "
      "memory call goes through libc, use Watch::hooks, or set watch.trust_libc=true");
}

const char* obstacle_to_patching() {
  if (!arch::supported) return "libc is patched on x86-64 and aarch64 only";
  if (survey().sanitizer) return "no code is patched under a sanitizer; use a build without one";
  if (survey().valgrind) return "no code is patched under valgrind; run without it";
  if (survey().functions.front().code.empty()) {
    return "libc is not a shared library here; link without -static";
  }
  return nullptr;
}

class HooksWatcher final : public component::Watcher {
 public:
  HooksWatcher() noexcept : Watcher{{.name = "hooks", .priority = 60, .checkpoint_ready = true}} {}

  Result<void> query() override {
    PINYARD_TRY(require_setting(settings::watch_hooks));
    const char* obstacle = obstacle_to_patching();
    return obstacle != nullptr ? fail(Errc::unsupported, obstacle) : Result<void>{};
  }

 private:
  Result<void> open() override { return install_hooks(intercept); }
};

class UserfaultWatcher final : public component::Watcher {
 public:
  UserfaultWatcher() noexcept
      : Watcher{{.name = "userfaultfd", .priority = 50, .checkpoint_ready = true}} {}

  Result<void> query() override {
    PINYARD_TRY(require_setting(settings::watch_userfaultfd));
    if (survey().valgrind) {
      return fail(Errc::unsupported,
                  "valgrind runs one thread at a time, so an unmap would hang; run without it");
    }
    PINYARD_TRY(Userfault::open_descriptor());
    return {};
  }

 private:
  Result<void> open() override { return State::obtain().userfault.start(); }
  void close() noexcept override { State::existing()->userfault.stop(); }
};

void log_if_off(std::string_view watcher, const Result<void>& outcome) noexcept {
  if (outcome) return;
  log::write(log::Level::warning, "the watcher ", watcher, " is off: ", outcome.error().message());
}

}  // namespace

component::Watcher& hooks_watcher() noexcept { return immortal<HooksWatcher>(); }

component::Watcher& userfault_watcher() noexcept { return immortal<UserfaultWatcher>(); }

void Fallback::prepare() {
  if (prepared_.load()) return;
  const bool allowed =
      static_cast<bool>(hooks_watcher().query());  // takes the dynamic loader's lock
  const Lock lock{mutex_};
  LibcMappings& libc = events_.libc_mappings();
  if (allowed && !libc.has_stock() && install_hooks(intercept)) libc.take_stock();
  prepared_.store(true);
}

void Fallback::start(Watch mode) {
  // These take the dynamic loader's lock.
  survey();
  const auto watchers = component::all<component::Watcher>();

  std::vector<std::pair<std::string_view, Result<void>>> tried;
  {
    const Lock lock{mutex_};
    uses_.reserve(watchers.size());
    tried.reserve(watchers.size() + 1);
    if (strict_.load() == Reach::untried) {
      admission_.open();
      for (component::Watcher* watcher : watchers) {
        if (watcher != &hooks_watcher()) tried.emplace_back(watcher->name(), open(*watcher));
        if (watcher == &userfault_watcher()) status_.userfaultfd = tried.back().second;
      }
      tried.emplace_back("userfaultfd alone", require_pins_to_survive_mprotect());
      if (status_.userfaultfd) status_.strict_mode = tried.back().second;
      strict_.store(status_.userfaultfd && tried.back().second ? Reach::all : Reach::none);
    }
    if (mode != Watch::strict && automatic_.load() == Reach::untried) {
      status_.hooks = open(hooks_watcher());
      patched_ = static_cast<bool>(status_.hooks);
      choose_level();
      tried.emplace_back(hooks_watcher().name(), status_.hooks);
    }
  }
  for (const auto& [name, outcome] : tried) log_if_off(name, outcome);
}

Result<void> Fallback::open(component::Watcher& watcher) {
  auto use = guarded([&] { return Use::open(watcher); });
  PINYARD_TRY(use);
  uses_.push_back(std::move(*use));
  return {};
}

Status Fallback::status() noexcept {
  const Lock lock{mutex_};
  if (patched_) choose_level();
  return status_;
}

void Fallback::retest_hooks() noexcept {
  if (!mutex_.try_lock()) return;
  if (patched_) {
    choose_level();
  } else if (events_.take_suspicion() && events_.libc_mappings().has_stock()) {
    events_.libc_mappings().take_stock();  // as in choose_level()
  }
  events_.set(shut::testing_hooks, false);
  mutex_.unlock();
}

void Fallback::choose_level() noexcept {
  const bool rewritten = events_.take_suspicion();
  if (patched_) status_.hooks = test_hooks();
  // While libc's code was being rewritten, its own mappings may have passed the hooks.
  LibcMappings& libc = events_.libc_mappings();
  if (status_.hooks && (rewritten || !libc.has_stock())) libc.take_stock();

  Reach reach = Reach::all;
  status_.automatic_mode = status_.heap = {};
  if (status_.userfaultfd && (status_.hooks || pins_survive_mprotect())) {
    status_.level = status_.hooks ? Level::full : Level::strict;
  } else if (status_.hooks) {
    status_.level = Level::hooks_only;
    status_.automatic_mode = require_trust_in_libc();
    status_.heap = test_brk_hook();
    if (!status_.heap) reach = Reach::all_but_the_heap;
  } else {
    status_.level = Level::uncached;
    reach = Reach::none;
  }
  events_.set(shut::no_hooks, status_.level == Level::strict);
  hooks_.store(reach);
  automatic_.store(status_.automatic_mode ? reach : Reach::none_unless_vouched);
  // With nothing behind the hooks, nobody knows what went unseen since the code was rewritten.
  const bool backed_up = status_.userfaultfd && pins_survive_mprotect();
  if (reach == Reach::none || (rewritten && !backed_up)) delivery_.lose_watched();
  if (reach == Reach::all_but_the_heap) delivery_.lose_watched(below_the_break());
  events_.set(shut::testing_hooks, false);
}

void Fallback::stop() noexcept {
  const Lock lock{mutex_};
  strict_.store(Reach::untried);
  automatic_.store(Reach::untried);
  hooks_.store(Reach::untried);
  delivery_.lose_watched();
  uses_.clear();
  admission_.close();
  patched_ = false;
  status_ = {};
  events_.set(shut::no_hooks, false);
}

std::string_view name_of(Level level) noexcept {
  switch (level) {
    case Level::full: return "hooks and userfaultfd";
    case Level::strict: return "userfaultfd alone";
    case Level::hooks_only: return "hooks alone";
    case Level::uncached: break;
  }
  return "none";
}

std::string_view cost_of(const Status& status) noexcept {
  switch (status.level) {
    case Level::full: return {};
    case Level::strict: return "each cache hit makes a system call";
    case Level::hooks_only:
      if (!status.automatic_mode) break;
      return "memory that is unmapped without libc can stay in a cache, stale";
    case Level::uncached: break;
  }
  return "only pool memory is cached; other buffers are registered anew each time";
}

}  // namespace pinyard::watch
