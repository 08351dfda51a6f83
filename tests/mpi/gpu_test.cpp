// Both plug-ins with GPU memory of the driver's double.
#include "transport_double.hpp"

#include <opal/mca/mpool/base/base.h>

#include <cstdlib>

#include "base/arithmetic.hpp"
#include "cuda/double/control.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

TEST(Rcache, GpuMemoryOfTheDriverDoubleIsRegisteredByAllocation) {
  const TempFolder card;
  ::setenv(cuda_double::card_variable, card.path().c_str(), 1);
  ::setenv("PINYARD_CUDA_LIBRARY", CUDA_DOUBLE, 1);
  open_framework(opal_mpool_base_framework);
  mca_mpool_base_module_t* mpool = mca_mpool_base_module_lookup("memory=cuda,size=4M");
  void* first = mpool->mpool_alloc(mpool, 400 * KiB, 8, 0);
  void* second = mpool->mpool_alloc(mpool, 400 * KiB, 8, 0);
  open_framework(opal_rcache_base_framework);
  TransportDouble transport;
  EXPECT_EQ(transport.use(first, KiB, openmpi::accelerator_memory), 1);
  EXPECT_EQ(transport.use(second, KiB, openmpi::accelerator_memory), 1);
  EXPECT_EQ(transport.find(second, 400 * KiB), 1);
}

}  // namespace
}  // namespace pinyard::test
