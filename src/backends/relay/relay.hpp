#pragma once

#include "component/mechanism.hpp"

namespace pinyard::backends {

component::Mechanism& relay_mechanism() noexcept;

}  // namespace pinyard::backends
