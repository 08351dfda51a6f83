// The built-in watchers, as components.
#pragma once

#include "component/watcher.hpp"

namespace pinyard::watch {

component::Watcher& hooks_watcher() noexcept;
component::Watcher& userfault_watcher() noexcept;

}  // namespace pinyard::watch
