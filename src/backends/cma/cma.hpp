#pragma once

#include "component/mechanism.hpp"

namespace pinyard::backends {

component::Mechanism& cma_mechanism() noexcept;

}  // namespace pinyard::backends
