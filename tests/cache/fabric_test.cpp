// The libfabric registrar, with real RMA through the TCP provider, from an endpoint to itself.
#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <vector>

#include <pinyard/registrars/fabric.hpp>

#include "cache/fixture.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

using FabricHold = Registration<FabricRegistrar::Key>;

// The parameter is the mr_mode: offsets and the application's keys, or addresses and the
// provider's.
class Fabric : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    setenv("FI_MR_CACHE_MAX_COUNT", "0", 1);
    fi_info* hints = fi_allocinfo();
    hints->caps = FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode = GetParam();
    hints->domain_attr->threading = FI_THREAD_SAFE;
    hints->fabric_attr->prov_name = strdup("tcp;ofi_rxm");
    const int status = fi_getinfo(FI_VERSION(1, 9), "127.0.0.1", nullptr, FI_SOURCE, hints, &info);
    fi_freeinfo(hints);
    if (status != 0) GTEST_SKIP() << "libfabric has no TCP provider: " << fi_strerror(-status);
    open_endpoint();
  }

  void TearDown() override {
    for (; !opened_.empty(); opened_.pop_back()) EXPECT_EQ(fi_close(opened_.back()), 0);
    fi_freeinfo(info);
  }

  // `operation` is fi_read or fi_write.
  template <class Operation>
  bool transfer(Operation operation, Buffer local, const FabricHold& near, Buffer remote,
                const FabricHold& far) {
    fi_cq_entry done{};
    const bool posted = eventually([&] {
      fi_cq_read(queue_, nullptr, 0);
      return operation(endpoint_, Range::of(local).pointer(), local.size(), near.key().descriptor,
                       self_, far.key().remote_address(remote.address()), far.key().remote_key,
                       nullptr) == 0;
    });
    ssize_t count = 0;
    return posted &&
           eventually([&] { return (count = fi_cq_read(queue_, &done, 1)) != -FI_EAGAIN; }) &&
           count == 1;
  }

  fi_info* info = nullptr;
  fid_domain* domain = nullptr;

 private:
  template <class Object>
  void keep(int status, Object*& object) {
    if (status != 0) throw std::runtime_error(fi_strerror(-status));
    opened_.push_back(&object->fid);
  }

  void open_endpoint() {
    fid_fabric* fabric = nullptr;
    fid_av* addresses = nullptr;
    fi_av_attr table{.type = FI_AV_TABLE};
    fi_cq_attr format{.format = FI_CQ_FORMAT_CONTEXT};
    keep(fi_fabric(info->fabric_attr, &fabric, nullptr), fabric);
    keep(fi_domain(fabric, info, &domain, nullptr), domain);
    keep(fi_av_open(domain, &table, &addresses, nullptr), addresses);
    keep(fi_cq_open(domain, &format, &queue_, nullptr), queue_);
    keep(fi_endpoint(domain, info, &endpoint_, nullptr), endpoint_);
    ASSERT_EQ(fi_ep_bind(endpoint_, &addresses->fid, 0), 0);
    ASSERT_EQ(fi_ep_bind(endpoint_, &queue_->fid, FI_TRANSMIT | FI_RECV), 0);
    ASSERT_EQ(fi_enable(endpoint_), 0);
    std::array<char, 128> name{};
    std::size_t size = name.size();
    ASSERT_EQ(fi_getname(&endpoint_->fid, name.data(), &size), 0);
    ASSERT_EQ(fi_av_insert(addresses, name.data(), 1, &self_, 0, nullptr), 1);
  }

  std::vector<fid*> opened_;
  fid_cq* queue_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  fi_addr_t self_ = 0;
};

TEST_P(Fabric, WritesAndReadsGoThroughCachedRegions) {
  const auto memory = map_pages(9);
  const Buffer source = must(part(memory, 0, 3).slice(1, 2 * page));
  const Buffer target = must(part(memory, 3, 3).slice(77, 2 * page));
  const Buffer echo = must(part(memory, 6, 3).slice(5, 2 * page));
  auto cache = must(make_cache(FabricRegistrar(domain, *info), {.watch = Watch::manual}));
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    fill_pattern(source.writable_bytes(), seed);
    const auto far = hold(cache, target, Access::remote_read | Access::remote_write);
    ASSERT_TRUE(transfer(fi_write, source, hold(cache, source), target, far));
    ASSERT_TRUE(transfer(fi_read, echo, hold(cache, echo, Access::local_write), target, far));
    EXPECT_TRUE(has_pattern(target.bytes(), seed) && has_pattern(echo.bytes(), seed));
  }
  EXPECT_EQ(cache.stats().misses, 3U);
}

TEST_P(Fabric, TheOptimalNumberOfRegionsIsNoLimit) {
  info->domain_attr->mr_cnt = 2;
  const auto memory = map_pages(5);
  auto cache = must(make_cache(FabricRegistrar(domain, *info), {.watch = Watch::manual}));
  std::vector<FabricHold> held;
  for (std::size_t i = 0; i < 5; ++i) held.push_back(hold(cache, part(memory, i, 1)));
  EXPECT_EQ(cache.stats().entries, 5U);
}

TEST_P(Fabric, AtomicsAloneAreRefusedSinceTheirKeyWouldReadAndWrite) {
  const auto memory = map_pages(1);
  auto cache = must(make_cache(FabricRegistrar(domain, *info), {.watch = Watch::manual}));
  EXPECT_FAILS(cache.acquire(whole(memory), Access::remote_atomic), Errc::unsupported,
               "remote_read");
  EXPECT_OK(cache.acquire(whole(memory), Access::all));
}

TEST_P(Fabric, OnlyAThreadSafeDomainIsCalledInTheBackground) {
  EXPECT_TRUE(FabricRegistrar(domain, *info).limits().unpin_in_background);
  info->domain_attr->threading = FI_THREAD_DOMAIN;
  EXPECT_FALSE(FabricRegistrar(domain, *info).limits().unpin_in_background);
}

TEST(FabricFlags, GrantOnlyTheRemoteRightsAskedFor) {
  const auto remote = [](Access access) {
    return detail::fabric_flags(access) & (FI_REMOTE_READ | FI_REMOTE_WRITE);
  };
  EXPECT_EQ(remote(Access::local_write), 0U);
  EXPECT_EQ(remote(Access::remote_read), FI_REMOTE_READ);
  EXPECT_EQ(remote(Access::remote_write), FI_REMOTE_WRITE);
}

INSTANTIATE_TEST_SUITE_P(Modes, Fabric, testing::Values(0, 1));  // 1: FI_MR_BASIC

}  // namespace
}  // namespace pinyard::test
