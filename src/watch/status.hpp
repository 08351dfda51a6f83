// Which rung of the fall-back ladder this process stands on, and why; for `pinyard doctor`.
#pragma once

#include <cstdint>
#include <string_view>

#include <pinyard/result.hpp>

namespace pinyard::watch {

enum class Rung : std::uint8_t { full, strict, hooks_only, uncached };  // best first

struct Status {
  Rung rung = Rung::uncached;
  Result<void> hooks;  // why it is off, with the cure where there is one
  Result<void> userfaultfd;
};

// Starts the watcher as a Watch::automatic cache would, self-tests included.
Result<Status> start_watcher() noexcept;

std::string_view name_of(Rung rung) noexcept;
std::string_view cost_of(Rung rung) noexcept;  // to the user; empty on the best rung

}  // namespace pinyard::watch
