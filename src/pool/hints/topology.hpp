// Choosing a NUMA node by what hwloc knows of the machine.
#pragma once

#include <string_view>

#include <pinyard/result.hpp>

namespace pinyard::pool {

struct Placement {
  std::string_view near;  // "mlx5_0", "eth0" or a PCI address; empty: the calling thread's CPU
  bool high_bandwidth = false;
};

// unsupported without hwloc, or where the machine has no such memory.
Result<int> choose_node(const Placement& placement);

}  // namespace pinyard::pool
