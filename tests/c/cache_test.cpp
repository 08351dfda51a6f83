#include <sys/mman.h>

#include <array>
#include <thread>

#include "c/handles.hpp"
#include "os/mapping.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

// A double of a device. Its key is the request that it was given.
class CCacheTest : public testing::Test {
 protected:
  pinyard_status create() { return pinyard_cache_create(&registrar, &options, cache.out()); }
  void* page(std::size_t index) const {
    return static_cast<char*>(pages.range().pointer()) + 2 * index * page_size;
  }
  pinyard_status acquire(std::size_t index, CRegistration& held,
                         const pinyard_acquire_options* how = nullptr) {
    return pinyard_cache_acquire(cache, page(index), 10, PINYARD_ACCESS_REMOTE_READ, how,
                                 held.out(), &last_key);
  }
  pinyard_cache_stats stats() {
    pinyard_cache_stats now{.struct_size = sizeof now};
    EXPECT_C_OK(pinyard_cache_get_stats(cache, &now));
    return now;
  }

  static CCacheTest& self(void* context) { return *static_cast<CCacheTest*>(context); }
  static pinyard_status pin(void* context, const pinyard_pin_request* request, void* key) {
    *static_cast<pinyard_pin_request*>(key) = *request;
    const pinyard_status status = self(context).answer();
    self(context).pinned += status == PINYARD_OK;
    return status;
  }

  const std::size_t page_size = os::page_size();
  const os::Mapping pages = must(os::Mapping::create({.size = 8 * page_size}));
  std::function<pinyard_status()> answer = [] { return PINYARD_OK; };
  const void* last_key = nullptr;
  int pinned = 0;
  int destroyed = 0;
  pinyard_registrar registrar{
      .struct_size = sizeof registrar,
      .context = this,
      .key_size = sizeof(pinyard_pin_request),
      .pin = pin,
      .unpin = [](void* context, const void* /*key*/) { --self(context).pinned; },
      .destroy = [](void* context) { ++self(context).destroyed; }};
  pinyard_cache_options options{.struct_size = sizeof options, .watch = PINYARD_WATCH_MANUAL};
  CCache cache;
};

TEST_F(CCacheTest, AHitGivesTheKeyThatPinWrote) {
  ASSERT_C_OK(create());
  const pinyard_acquire_options how{.struct_size = sizeof how, .tag = 7, .relaxed_ordering = 1};
  for (int i = 0; i < 3; ++i) {
    CRegistration held;
    ASSERT_C_OK(acquire(1, held, &how));
    EXPECT_EQ(last_key, pinyard_registration_key(held));
    const auto& request = key_of<pinyard_pin_request>(held);
    EXPECT_EQ(request.range.address, page(1));
    EXPECT_EQ(request.tag, 7U);
    EXPECT_FALSE(request.strong_ordering);
    EXPECT_EQ(pinyard_registration_range(held).size, page_size);
    EXPECT_EQ(pinyard_registration_access(held), PINYARD_ACCESS_REMOTE_READ);
  }
  CRegistration untagged;
  ASSERT_C_OK(acquire(1, untagged));
  EXPECT_TRUE(key_of<pinyard_pin_request>(untagged).strong_ordering);
  EXPECT_EQ(stats().hits, 2U);
  EXPECT_EQ(stats().misses, 2U);
  EXPECT_EQ(stats().bytes, 2 * page_size);
}

TEST_F(CCacheTest, FewerRemoteRightsHitOnlyWhereNoPeerCanUseTheKey) {
  for (const std::uint64_t flags : {0U, PINYARD_REGISTRAR_LOCAL_ONLY}) {
    registrar.flags = flags;
    cache.reset();
    ASSERT_C_OK(create());
    std::array<CRegistration, 2> held;
    ASSERT_C_OK(pinyard_cache_acquire(cache, page(0), 1, PINYARD_ACCESS_ALL, nullptr, held[0].out(),
                                      nullptr));
    ASSERT_C_OK(acquire(0, held[1]));
    EXPECT_EQ(stats().hits, flags != 0 ? 1U : 0U);
  }
}

TEST_F(CCacheTest, FindsInvalidatesAndEvicts) {
  ASSERT_C_OK(create());
  std::array<CRegistration, 4> held;
  ASSERT_C_OK(pinyard_cache_find(cache, pinyard_host(page(0), 1), PINYARD_ACCESS_REMOTE_READ,
                                 nullptr, held[3].out(), nullptr));
  EXPECT_EQ(held[3], nullptr);
  for (std::size_t i = 0; i < 3; ++i) ASSERT_C_OK(acquire(i, held[i]));
  ASSERT_C_OK(pinyard_cache_find(cache, pinyard_host(page(0), 1), PINYARD_ACCESS_REMOTE_READ,
                                 nullptr, held[3].out(), nullptr));
  EXPECT_EQ(pinyard_registration_key(held[3]), pinyard_registration_key(held[0]));

  ASSERT_C_OK(pinyard_cache_invalidate(cache, pinyard_host(page(0), 1)));
  pinyard_pages_lost(page(1), 1);
  EXPECT_TRUE(pinyard_registration_stale(held[0]));
  EXPECT_TRUE(pinyard_registration_stale(held[1]));
  EXPECT_FALSE(pinyard_registration_stale(held[2]));
  held[2].reset();
  EXPECT_EQ(pinyard_cache_evict(cache, SIZE_MAX), page_size);
}

TEST(CVouch, KeepsSharedMemoryCachedUntilItIsDestroyed) {
  void* shared = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const pinyard_buffer buffer = pinyard_host(shared, 1);
  const pinyard_cache_options options{.struct_size = sizeof options, .watch = PINYARD_WATCH_HOOKS};
  CCache cache;
  ASSERT_C_OK(pinyard_cache_create_mlock(&options, cache.out()));
  const auto is_kept = [&] {
    CRegistration held;
    CRegistration found;
    EXPECT_EQ(pinyard_cache_acquire_buffer(cache, buffer, 0, nullptr, held.out(), nullptr),
              PINYARD_OK);
    EXPECT_EQ(pinyard_cache_find(cache, buffer, 0, nullptr, found.out(), nullptr), PINYARD_OK);
    return found != nullptr;
  };
  pinyard_vouch* vouch = nullptr;
  pinyard_vouch* second = nullptr;
  EXPECT_C_FAILS(pinyard_vouch_for(buffer, nullptr), PINYARD_INVALID);
  ASSERT_C_OK(pinyard_vouch_for(buffer, &vouch));
  EXPECT_C_FAILS(pinyard_vouch_for(buffer, &second), PINYARD_BUSY);
  EXPECT_TRUE(is_kept());
  pinyard_vouch_destroy(vouch);
  pinyard_vouch_destroy(second);
  EXPECT_FALSE(is_kept());
  munmap(shared, 1);
}

TEST_F(CCacheTest, ManyHoldsEndOnAnotherThreadAfterTheCache) {
  ASSERT_C_OK(create());
  std::array<CRegistration, 300> holds;
  for (CRegistration& held : holds) ASSERT_C_OK(acquire(0, held));
  EXPECT_C_FAILS(pinyard_cache_close(cache), PINYARD_BUSY);
  cache.reset();
  for (CRegistration& held : holds) {
    EXPECT_EQ(key_of<pinyard_pin_request>(held).range.address, page(0));
  }
  EXPECT_EQ(destroyed, 0);
  std::jthread{[&] {
    for (CRegistration& held : holds) held.reset();
  }}.join();
  EXPECT_EQ(pinned, 0);
  EXPECT_EQ(destroyed, 1);
}

TEST_F(CCacheTest, ARegistrarsCauseReachesTheCaller) {
  ASSERT_C_OK(create());
  CRegistration held;
  answer = [] { return pinyard_set_error(PINYARD_DENIED, "not this card", 42); };
  EXPECT_C_FAILS(acquire(0, held), PINYARD_DENIED, "not this card");
  EXPECT_EQ(pinyard_last_native_error(), 42);
  answer = [] { return PINYARD_DENIED; };
  EXPECT_C_FAILS(acquire(0, held), PINYARD_DENIED, "pin() answered 4 (denied)");
  answer = [] { return static_cast<pinyard_status>(0U - 22); };
  EXPECT_C_FAILS(acquire(0, held), PINYARD_SYSTEM, "answered -22");
  answer = [] { return pinyard_pin_error("my_pin", ENOMEM); };
  EXPECT_C_FAILS(acquire(0, held), PINYARD_EXHAUSTED, "my_pin");
}

TEST_F(CCacheTest, KeepsWithinTheRegistrarsLimitsAndFlags) {
  registrar.max_entries = 1;
  registrar.flags = PINYARD_REGISTRAR_NO_IDLE;
  ASSERT_C_OK(create());
  CRegistration first;
  CRegistration second;
  ASSERT_C_OK(acquire(0, first));
  EXPECT_C_FAILS(acquire(1, second), PINYARD_EXHAUSTED);
  first.reset();
  EXPECT_EQ(pinned, 0);
}

TEST_F(CCacheTest, BadArgumentsAreRefusedEvenWhereTheyWouldHit) {
  ASSERT_C_OK(create());
  CRegistration first;
  CRegistration held;
  ASSERT_C_OK(acquire(0, first));
  pinyard_acquire_options how{};
  EXPECT_C_FAILS(acquire(0, held, &how), PINYARD_INVALID, "struct_size");
  EXPECT_EQ(last_key, nullptr);
  for (const std::uint32_t keep : {4U, 0xffffffffU}) {
    how = {.struct_size = sizeof how, .keep = static_cast<pinyard_keep>(keep)};
    EXPECT_C_FAILS(acquire(0, held, &how), PINYARD_INVALID, "no way to keep");
  }
  EXPECT_C_FAILS(pinyard_cache_acquire(cache, page(0), 0, 0, nullptr, held.out(), nullptr),
                 PINYARD_INVALID);
  EXPECT_C_FAILS(pinyard_cache_acquire(cache, page(0), 1, 32, nullptr, held.out(), nullptr),
                 PINYARD_INVALID);
  EXPECT_C_FAILS(pinyard_cache_acquire(cache, page(0), 1, 0, nullptr, nullptr, nullptr),
                 PINYARD_INVALID);
  EXPECT_C_FAILS(
      pinyard_cache_acquire_buffer(cache, pinyard_host_const(page(0), 1),
                                   PINYARD_ACCESS_LOCAL_WRITE, nullptr, held.out(), nullptr),
      PINYARD_DENIED);
}

TEST_F(CCacheTest, AFailedCreationLeavesTheContextWithTheCaller) {
  registrar.key_size = PINYARD_MAX_KEY_SIZE + 1;
  EXPECT_C_FAILS(create(), PINYARD_INVALID, "at most 256 bytes");
  registrar.key_size = 0;
  ASSERT_C_OK(pinyard_checkpoint(PINYARD_CHECKPOINT_PREPARE));
  EXPECT_C_FAILS(create(), PINYARD_BUSY);
  ASSERT_C_OK(pinyard_checkpoint(PINYARD_CHECKPOINT_RESUME));
  EXPECT_EQ(destroyed, 0);
}

}  // namespace
}  // namespace pinyard::test
