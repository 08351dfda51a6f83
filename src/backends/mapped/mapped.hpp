#pragma once

#include "component/mechanism.hpp"

namespace pinyard::backends {

component::Mechanism& mapped_mechanism() noexcept;

}  // namespace pinyard::backends
