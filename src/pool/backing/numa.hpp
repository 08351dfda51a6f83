#pragma once

#include "base/range.hpp"

namespace pinyard::pool {

Result<void> check_node(int node);

// Pages made from now on come from that node alone. On tmpfs and a memfd that binds every member.
Result<void> bind_to_node(Range range, int node);

}  // namespace pinyard::pool
