// Open MPI 5's interface for single copies between the ranks of a machine, on share_all().
#pragma once

#include "component.hpp"

#include <opal/mca/smsc/smsc.h>

namespace pinyard::openmpi {

// Opens this rank's endpoint, and publishes it to the others of the machine.
Result<void> start_smsc(bool print_stats);
mca_smsc_module_t& smsc_module() noexcept;
void stop_smsc() noexcept;

}  // namespace pinyard::openmpi
