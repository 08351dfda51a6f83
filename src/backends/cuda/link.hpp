#pragma once

#include <memory>

#include "component/mechanism.hpp"

namespace pinyard::cuda {

// It does not start the driver before a GPU buffer is borrowed.
std::unique_ptr<component::Link> make_link(component::Remote& owner);

}  // namespace pinyard::cuda
