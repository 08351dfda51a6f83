// The parts of gpu-check. Each runs in a process that has not started CUDA, and prints its
// findings.
#pragma once

namespace pinyard::test {

// Asks the driver what its manual leaves open, and says where the double differs.
bool run_probes();

// False if a target is missed on a real driver.
bool run_benchmark();

}  // namespace pinyard::test
