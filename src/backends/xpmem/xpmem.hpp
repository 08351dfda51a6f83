#pragma once

#include "component/mechanism.hpp"

namespace pinyard::backends {

component::Mechanism& xpmem_mechanism() noexcept;

}  // namespace pinyard::backends
