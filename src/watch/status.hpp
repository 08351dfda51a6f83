// Which fallback level this process uses, and why; for `pinyard doctor`.
#pragma once

#include <cstdint>
#include <string_view>

#include <pinyard/result.hpp>

namespace pinyard::watch {

enum class Level : std::uint8_t { full, strict, hooks_only, uncached };  // best first

// Each Error says why something is off, and after "; " the cure, where there is one.
struct Status {
  Level level = Level::uncached;
  Result<void> hooks;
  Result<void> userfaultfd;
  Result<void> strict_mode;     // with userfaultfd: whether it is enough without the hooks
  Result<void> automatic_mode;  // with hooks alone: whether Watch::automatic relies on them
  Result<void> heap;            // with hooks alone: whether they see brk
};

// Starts the watcher as a Watch::automatic cache would, self-tests included.
Result<Status> start_watcher() noexcept;

std::string_view name_of(Level level) noexcept;
std::string_view cost_of(const Status& status) noexcept;  // to the user; empty on the best level

}  // namespace pinyard::watch
