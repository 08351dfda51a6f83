// Runs against the double of the CUDA driver, and so proves nothing about a GPU.
#include "c/handles.hpp"
#include "cuda/double/control.hpp"
#include "support/child.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

TEST(CCudaHost, RegistersWithTheDriverThatTheSettingNames) {
  EXPECT_TRUE(in_child([] {
    const TempFolder card;
    ::setenv(cuda_double::card_variable, card.path().c_str(), 1);
    ASSERT_C_OK(pinyard_configure("cuda.library=" CUDA_DOUBLE));
    std::string bytes(10'000, 'x');
    CCache cache;
    CRegistration held;
    EXPECT_C_FAILS(pinyard_cache_create_cuda_host(99, 0, nullptr, cache.out()), PINYARD_UNSUPPORTED,
                   "GPU 99");
    // Outside a pool, only then is an idle entry kept.
    const pinyard_cache_options manual{.struct_size = sizeof manual, .watch = PINYARD_WATCH_MANUAL};
    ASSERT_C_OK(pinyard_cache_create_cuda_host(0, 1, &manual, cache.out()));
    ASSERT_C_OK(pinyard_cache_acquire(cache, bytes.data(), bytes.size(), PINYARD_ACCESS_ALL,
                                      nullptr, held.out(), nullptr));
    EXPECT_EQ(key_of<pinyard_cuda_host_key>(held).host, bytes.data());
    EXPECT_NE(key_of<pinyard_cuda_host_key>(held).device_pointer, 0U);
    held.reset();
    EXPECT_EQ(pinyard_cache_evict(cache, SIZE_MAX), bytes.size());
  }));
}

}  // namespace
}  // namespace pinyard::test
