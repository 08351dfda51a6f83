#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include <cstring>

#include "base/lifetime.hpp"
#include "c/handles.hpp"

namespace pinyard::test {
namespace {

TEST(CFabric, TheKeyHoldsTheProvidersRegion) {
  fi_info* hints = fi_allocinfo();
  fi_info* info = nullptr;
  const AtScopeEnd free_infos{[&] { fi_freeinfo(hints), fi_freeinfo(info); }};
  hints->caps = FI_RMA;
  hints->fabric_attr->prov_name = ::strdup("sockets");
  if (fi_getinfo(FI_VERSION(1, 9), "127.0.0.1", nullptr, FI_SOURCE, hints, &info) != 0) {
    GTEST_SKIP() << "libfabric has no sockets provider here";
  }
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  ASSERT_EQ(fi_fabric(info->fabric_attr, &fabric, nullptr), 0);
  ASSERT_EQ(fi_domain(fabric, info, &domain, nullptr), 0);

  std::string bytes(4096, 'x');
  CCache cache;
  CRegistration held;
  ASSERT_C_OK(pinyard_cache_create_fabric(domain, info, nullptr, nullptr, cache.out()));
  ASSERT_C_OK(pinyard_cache_acquire(cache, bytes.data(), bytes.size(), PINYARD_ACCESS_ALL, nullptr,
                                    held.out(), nullptr));
  const auto& key = key_of<pinyard_fabric_key>(held);
  EXPECT_EQ(key.remote_key, fi_mr_key(key.region));
  EXPECT_EQ(key.descriptor, fi_mr_desc(key.region));

  held.reset();
  ASSERT_C_OK(pinyard_cache_close(cache));
  EXPECT_EQ(fi_close(&domain->fid), 0) << "a region is still open";
  fi_close(&fabric->fid);
}

}  // namespace
}  // namespace pinyard::test
