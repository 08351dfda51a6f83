#include "watch/staleness.hpp"

#include <iostream>
#include <optional>

#include <pinyard/process.hpp>

#include "base/sanitizers.hpp"
#include "os/kernel_abi.hpp"
#include "os/kernel_version.hpp"
#include "os/pages.hpp"
#include "support/child.hpp"
#include "support/restrictions.hpp"
#include "support/results.hpp"
#include "watch/hooks/patch.hpp"
#include "watch/routes.hpp"

namespace pinyard::test {
namespace {

// What the manual says that a mode can see.
struct Sight {
  bool libc;
  bool kernel;
};

Sight sight_of(Mode mode) {
  const bool hooks = hooks_can_run();
  const bool kernel = userfaultfd_works();
  switch (mode) {
    case Mode::automatic:
    case Mode::ordinary_user: return {hooks, kernel};
    case Mode::strict:
    case Mode::hooks_refused: return {false, kernel};
    case Mode::userfaultfd_denied:
    case Mode::hooks_alone: return {hooks, false};
    default: return {false, false};
  }
}

void expect_verdict(Mode mode, const Route& route, const Trial& trial) {
  ASSERT_TRUE(trial.checked);
  const bool keeps_pages =
      route.is(Route::keeps_pages) &&
      (!route.is(Route::loses_pages_before_5_19) || os::kernel_is_at_least("5.19"));
  if (mode == Mode::manual || mode == Mode::watching_off) {
    EXPECT_TRUE(trial.cached);
    EXPECT_EQ(trial.stale, mode == Mode::watching_off && !keeps_pages);
    return;
  }
  const Sight sight = sight_of(mode);
  const bool watches = (sight.libc || sight.kernel) && mode != Mode::userfaultfd_denied;
  EXPECT_EQ(trial.cached, route.is(Route::in_pool) || (watches && !route.is(Route::not_anonymous)));
  const bool through_libc = trial.via != Via::instruction && !route.is(Route::bypasses_libc);
  const bool by_kernel =
      !route.is(Route::no_event) || (!sight.libc && route.is(Route::found_by_asking));
  const bool seen = (sight.libc && through_libc) || (sight.kernel && by_kernel);
  if (seen || !trial.cached || keeps_pages) {
    EXPECT_FALSE(trial.stale);
  }
}

// Nothing, if this machine cannot take the route.
std::optional<Trial> take(const Route& route, Via via, Mode mode, Judge& judge) {
  for (int attempt = 0; attempt < 5; ++attempt) {
    judge.forget_all();
    try {
      Trial trial{judge, via, mode == Mode::manual};
      route.take(trial);
      return trial;
    } catch (const Disturbed&) {
      continue;
    } catch (const Unavailable& lack) {
      if (via == Via::libc) std::cout << "skipped " << route.name << ": " << lack.why << '\n';
      return std::nullopt;
    }
  }
  ADD_FAILURE() << "the address could not be used again";
  return std::nullopt;
}

void take_every_route(Mode mode, Judge& judge) {
  constexpr std::array ways{Via::libc, Via::syscall, Via::instruction};
  constexpr std::array way_names{"", " through syscall()", " by a raw instruction"};
  int taken = 0;
  int stale = 0;
  for (const auto routes : {library_routes(), kernel_routes()}) {
    for (const Route& route : routes) {
      if (under_sanitizer && route.is(Route::glibc_malloc)) continue;
      bool skipped = false;
      for (std::size_t way = 0; way < (route.is(Route::every_way) ? ways.size() : 1); ++way) {
        SCOPED_TRACE(std::string{route.name} + way_names[way]);
        const auto trial = take(route, ways[way], mode, judge);
        skipped = skipped || !trial;
        if (!trial) continue;
        EXPECT_FALSE(skipped && ways[way] == Via::instruction)
            << "the kernel has what libc refused";
        expect_verdict(mode, route, *trial);
        ++taken;
        stale += trial->stale ? 1 : 0;
      }
    }
  }
  std::cout << mode << ": stale on " << stale << " of " << taken << " routes" << std::endl;
}

}  // namespace

void Trial::cache(Bytes memory) {
  memory_ = memory.first(trial_size);
  EXPECT_TRUE(judge_.agrees_on(memory_));
  cached = judge_.has_cached(memory_);
}

void Trial::check() {
  if (report_by_hand_) pages_lost(memory_.data(), memory_.size());
  stale = !judge_.agrees_on(memory_);
  checked = true;
}

std::ostream& operator<<(std::ostream& out, Mode mode) {
  constexpr std::array names{"automatic",          "ordinary_user", "strict",     "hooks_refused",
                             "userfaultfd_denied", "hooks_alone",   "no_watcher", "manual",
                             "watching_off"};
  return out << names.at(static_cast<std::size_t>(mode));
}

Watch enter(Mode mode) {
  switch (mode) {
    case Mode::automatic: break;
    case Mode::ordinary_user:  // io_uring charges for the whole of a huge page
      limit_memlock(4 * os::huge_page_size());
      break;
    case Mode::strict: return Watch::strict;
    case Mode::hooks_refused: configure("watch.hooks=off").value(); break;
    case Mode::userfaultfd_denied:
    case Mode::hooks_alone:
      deny_syscalls({SYS_userfaultfd}, EPERM);
      configure("watch.trust_libc=off").value();
      return mode == Mode::hooks_alone ? Watch::hooks : Watch::automatic;
    case Mode::no_watcher:
      configure("watch.hooks=off").value();
      configure("watch.userfaultfd=off").value();
      break;
    case Mode::manual:
    case Mode::watching_off: return Watch::manual;
  }
  return Watch::automatic;
}

bool hooks_can_run() { return watch::has_trampoline && !under_sanitizer; }

void run_staleness_suite(Mode mode, JudgeMaker make_judge) {
  EXPECT_TRUE(in_child([&] { take_every_route(mode, *make_judge(enter(mode))); })) << mode;
}

}  // namespace pinyard::test
