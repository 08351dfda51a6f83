#pragma once

#include <memory>

#include "component/mechanism.hpp"

namespace pinyard::cuda {

// It does not start the driver before a GPU buffer is shared.
std::unique_ptr<component::Lender> make_lender(component::Borrowers& borrowers);

}  // namespace pinyard::cuda
