// Runs in the guest, on Soft-RoCE.
#include <infiniband/verbs.h>

#include "c/handles.hpp"
#include "support/child.hpp"

namespace pinyard::test {
namespace {

TEST(CVerbs, TheKeyHoldsTheAdaptersRegion) {
  ibv_device** devices = ibv_get_device_list(nullptr);
  ASSERT_TRUE(devices != nullptr && devices[0] != nullptr);
  ibv_pd* domain = ibv_alloc_pd(ibv_open_device(devices[0]));
  ASSERT_NE(domain, nullptr);

  std::string bytes(10'000, 'x');
  CCache cache;
  CRegistration held;
  ASSERT_C_OK(pinyard_cache_create_verbs(domain, nullptr, cache.out()));
  ASSERT_C_OK(pinyard_cache_acquire(cache, bytes.data(), bytes.size(), PINYARD_ACCESS_REMOTE_WRITE,
                                    nullptr, held.out(), nullptr));
  const auto& key = key_of<pinyard_verbs_key>(held);
  EXPECT_EQ(key.region->addr, pinyard_registration_range(held).address);
  EXPECT_EQ(key.lkey, key.region->lkey);
  EXPECT_EQ(key.rkey, key.region->rkey);

  held.reset();
  ASSERT_C_OK(pinyard_cache_close(cache));
  EXPECT_EQ(ibv_dealloc_pd(domain), 0) << "a region is still registered";
}

#ifdef COMMAND
// The doctor registers through this interface, and shares this boot.
TEST(CVerbs, TheDoctorFindsTheAdapterAndTheHugePages) {
  const Finished run = run_program({COMMAND, "doctor"});
  EXPECT_EQ(run.status, 0);
  EXPECT_NE(run.out.find("works    RDMA"), std::string::npos) << run.out;
  EXPECT_NE(run.out.find("works    huge pages"), std::string::npos) << run.out;
}
#endif

}  // namespace
}  // namespace pinyard::test
