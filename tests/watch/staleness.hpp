// The staleness suite: every route, in one mode, before one judge.
#pragma once

#include <ostream>

#include "support/userfaultfd.hpp"
#include "watch/judge.hpp"
#include "watch/status.hpp"

namespace pinyard::test {

enum class Mode {
  automatic,
  ordinary_user,  // automatic, without root
  strict,
  hooks_refused,
  userfaultfd_denied,
  hooks_alone,  // the same, under Watch::hooks
  no_watcher,
  manual,
  watching_off,  // manual, and nobody reports: the suite must fail
};
std::ostream& operator<<(std::ostream& out, Mode mode);

// Puts this process into the mode for good, and says how to make its caches.
Watch enter(Mode mode);

// False under a sanitizer, and on other processors than x86-64 and aarch64.
bool hooks_can_run();

using JudgeMaker = std::unique_ptr<Judge> (*)(Watch);
void run_staleness_suite(Mode mode, JudgeMaker make_judge);

inline constexpr Mode all_modes[] = {
    Mode::automatic,          Mode::ordinary_user, Mode::strict,     Mode::hooks_refused,
    Mode::userfaultfd_denied, Mode::hooks_alone,   Mode::no_watcher, Mode::manual,
    Mode::watching_off};

}  // namespace pinyard::test

#define SKIP_WITHOUT_USERFAULTFD()                    \
  if (!::pinyard::test::userfaultfd_works())          \
  GTEST_SKIP() << "userfaultfd is denied or too old " \
                  "here"
#define SKIP_WITHOUT_HOOKS() \
  if (!::pinyard::test::hooks_can_run()) GTEST_SKIP() << "libc is not patched in this build"
