// The built-in mechanisms for host memory.
#pragma once

#include "component/mechanism.hpp"

namespace pinyard::backends {

component::Mechanism& mapped_mechanism() noexcept;
component::Mechanism& xpmem_mechanism() noexcept;
component::Mechanism& cma_mechanism() noexcept;
component::Mechanism& relay_mechanism() noexcept;

}  // namespace pinyard::backends
