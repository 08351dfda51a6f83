// The rcache with a double of Open MPI 5's accelerator framework, which proves nothing about a GPU.
#include "transport_double.hpp"

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace pinyard::test {
namespace {

class AcceleratorDouble : public testing::Test {
 protected:
  struct Allocation {
    std::uintptr_t base;
    std::size_t size;
    std::uint64_t id;  // 0: virtual memory, for which Open MPI's get_buffer_id fails
  };
  static inline std::vector<Allocation> allocations;
  static constexpr std::uint32_t on_gpu = MCA_RCACHE_FLAGS_ACCELERATOR_MEM;
  static constexpr std::uintptr_t device = 0x7e00'0000'0000;

  static void* at(std::size_t offset) { return reinterpret_cast<void*>(device + offset); }

  static const Allocation* find(const void* address) {
    const auto found = std::find_if(allocations.begin(), allocations.end(), [&](const auto& each) {
      return reinterpret_cast<std::uintptr_t>(address) - each.base < each.size;
    });
    return found != allocations.end() ? &*found : nullptr;
  }

  void SetUp() override {
    ::setenv("PINYARD_CACHE_MAX_BYTES", "1M", 1);
    open_framework(opal_rcache_base_framework);
    opal_accelerator.check_addr = [](const void* address, int*, std::uint64_t*) -> int {
      return find(address) != nullptr ? 1 : 0;
    };
    opal_accelerator.get_address_range = [](int, const void* address, void** base,
                                            std::size_t* size) -> int {
      const Allocation* found = find(address);
      if (found == nullptr) return OPAL_ERROR;
      *base = reinterpret_cast<void*>(found->base);
      *size = found->size;
      return OPAL_SUCCESS;
    };
    opal_accelerator.get_buffer_id = [](int, const void* address, std::uint64_t* id) -> int {
      const Allocation* found = find(address);
      EXPECT_NE(found, nullptr) << "Open MPI would print a complaint";
      if (found == nullptr || found->id == 0) return OPAL_ERROR;
      *id = found->id;
      return OPAL_SUCCESS;
    };
  }
};

TEST_F(AcceleratorDouble, RegistersEachAllocationWholeWithItsBufferId) {
  allocations = {{device, 512, 7}, {device + 512, 100'000, 8}};
  TransportDouble transport;
  EXPECT_EQ(transport.use(at(0), 10, on_gpu), 1);
  TransportRecord* record = transport.hold(at(9000), 10, on_gpu);
  EXPECT_EQ(record->base, at(512));
  EXPECT_EQ(record->bound, at(512 + 100'000 - 1));
  EXPECT_EQ(record->gpu_bufID, 8U);
  EXPECT_EQ(record->flags_at_first, on_gpu);
  transport.release(record);
  EXPECT_EQ(transport.use(at(512), 100'000, on_gpu), 2);
  EXPECT_EQ(transport.find(at(100), 8), 1);
  EXPECT_TRUE(transport.evict());
  transport.finalize();
  EXPECT_EQ(transport.live, 0);
}

TEST_F(AcceleratorDouble, AnAllocationAtAFreedAddressIsRegisteredAnew) {
  TransportDouble transport;
  int serial = 0;
  for (const std::size_t size : {65536, 65536, 4096, 200'000}) {
    allocations = {{device, size, static_cast<std::uint64_t>(100 + serial)}};
    EXPECT_EQ(transport.use(at(0), 100, on_gpu), ++serial);
    EXPECT_EQ(transport.use(at(8), 100, on_gpu), serial);
    EXPECT_EQ(transport.live, 1);
  }
  TransportRecord* held = transport.hold(at(0), 100, on_gpu);
  allocations[0].id = 1;
  EXPECT_EQ(transport.find(at(0), 100), 0);
  EXPECT_EQ(transport.use(at(0), 100, on_gpu), serial + 1);
  EXPECT_EQ(held->serial(), serial);
  transport.release(held);
  EXPECT_EQ(transport.live, 1);
}

TEST_F(AcceleratorDouble, TheLimitOnHostMemoryDoesNotApply) {
  constexpr std::size_t size = 1 << 30;
  for (std::size_t i = 0; i < 4; ++i) allocations.push_back({device + i * size, size, i + 1});
  TransportDouble transport;
  for (std::size_t i = 0; i < 8; ++i) transport.use(at(i % 4 * size), 100, on_gpu);
  EXPECT_EQ(transport.pins, 4);
}

TEST_F(AcceleratorDouble, FreedAllocationsAreUnpinnedThoughTheirAddressesNeverReturn) {
  TransportDouble transport;
  allocations = {{device, 4096, 1}, {}};
  for (std::size_t i = 2; i < 100; ++i) {
    allocations[1] = {device + i * 8192, 4096, i};
    EXPECT_EQ(transport.use(at(0), 100, on_gpu), 1);
    transport.use(at(i * 8192), 100, on_gpu);
    EXPECT_LE(transport.live, 3);
  }
}

TEST_F(AcceleratorDouble, MemoryWithoutABufferIdIsRegisteredEachTime) {
  allocations = {{device, 65536, 0}, {device + 65536, 65536, 0}};
  TransportDouble transport;
  EXPECT_EQ(transport.use(at(0), 100, on_gpu), 1);
  EXPECT_EQ(transport.use(at(0), 100, on_gpu), 2);
  TransportRecord* record = transport.hold(at(60'000), 10'000, on_gpu);
  EXPECT_LE(record->base, at(60'000));
  EXPECT_GE(record->bound, at(69'999));
  transport.release(record);
  EXPECT_EQ(transport.live, 0);
}

}  // namespace
}  // namespace pinyard::test
