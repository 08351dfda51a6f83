// The built-in backings.
#pragma once

#include "component/backing.hpp"
#include "component/component.hpp"

namespace pinyard::pool {

component::Backing& private_backing();
component::Backing& memfd_backing();
component::Backing& file_backing();
component::Backing& window_backing();

// Opens the best backing that serves the options and can run here.
Result<component::Use<component::Backing>> choose_backing(const PoolOptions& options);

}  // namespace pinyard::pool
