// The built-in watchers, and which of them work in this process; for the registry and the doctor.
#pragma once

#include <cstdint>
#include <string_view>

#include <pinyard/result.hpp>

#include "component/watcher.hpp"

namespace pinyard::watch {

component::Watcher& hooks_watcher() noexcept;
component::Watcher& userfault_watcher() noexcept;

enum class Level : std::uint8_t { full, strict, hooks_only, uncached };  // best first

struct Status {
  Level level = Level::uncached;
  Result<void> hooks;  // why it is off, with the cure where there is one
  Result<void> userfaultfd;
};

// Starts the watcher as a Watch::automatic cache would, self-tests included.
Result<Status> start_watcher() noexcept;

std::string_view name_of(Level level) noexcept;
std::string_view cost_of(Level level) noexcept;  // to the user; empty on the best level

}  // namespace pinyard::watch
