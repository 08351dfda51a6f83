#pragma once

#include <memory>

#include "component/mechanism.hpp"

namespace pinyard::cuda {

// It does not start the driver before a GPU buffer is shared.
std::unique_ptr<component::Exporter> make_exporter(component::Subscribers& subscribers);

}  // namespace pinyard::cuda
