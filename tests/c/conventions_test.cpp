// What holds for the whole C interface: errors, NULL, and structs.
#include <thread>

#include <pinyard/process.hpp>

#include "c/handles.hpp"
#include "support/child.hpp"

namespace pinyard::test {
namespace {

TEST(CErrors, EachThreadHasItsOwnUntilItsNextFailure) {
  EXPECT_C_FAILS(pinyard_configure("nonsense"), PINYARD_INVALID, "nonsense");
  std::jthread{[] {
    EXPECT_STREQ(pinyard_last_error(), "");
    CPool pool;
    EXPECT_NE(pinyard_pool_open("/no/such/pool", pool.out()), PINYARD_OK);
    EXPECT_EQ(pinyard_last_native_error(), ENOENT);
  }}.join();
  EXPECT_C_OK(pinyard_configure(""));
  EXPECT_C_FAILS(PINYARD_INVALID, PINYARD_INVALID, "nonsense");
  EXPECT_EQ(pinyard_last_native_error(), 0);
}

TEST(CErrors, EveryStatusHasAName) {
  EXPECT_STREQ(pinyard_status_name(PINYARD_OK), "ok");
  EXPECT_STREQ(pinyard_status_name(PINYARD_TIMED_OUT), "timed_out");
  EXPECT_STREQ(pinyard_status_name(static_cast<pinyard_status>(~0U)), "unknown");
}

TEST(CErrors, AFailureClearsTheNewHandle) {
  auto* pool = reinterpret_cast<pinyard_pool*>(8);
  EXPECT_C_FAILS(pinyard_pool_from_hints("sise=1M", &pool), PINYARD_INVALID, "size");
  EXPECT_EQ(pool, nullptr);
}

TEST(CNull, IsRefusedWhereSomethingIsNeeded) {
  char byte = 0;
  const pinyard_buffer buffer = pinyard_host(&byte, 1);
  CCache cache;
  CRegistration held;
  CPool pool;
  CBlock block;
  CExport loan;
  CPeer peer;
  CView view;
  pinyard_ticket ticket{};
  const pinyard_status statuses[] = {
      pinyard_classify(&byte, 1, nullptr),
      pinyard_slice(buffer, 0, 1, nullptr),
      pinyard_describe(nullptr),
      pinyard_cache_create(nullptr, nullptr, cache.out()),
      pinyard_cache_create_mlock(nullptr, nullptr),
      pinyard_cache_acquire(nullptr, &byte, 1, 0, nullptr, held.out(), nullptr),
      pinyard_cache_get_stats(nullptr, nullptr),
      pinyard_pool_create(nullptr, pool.out()),
      pinyard_pool_from_hints(nullptr, pool.out()),
      pinyard_pool_attach(nullptr, 100, pool.out()),
      pinyard_pool_allocate(nullptr, 1, 0, block.out()),
      pinyard_pool_take(nullptr, ticket, block.out()),
      pinyard_pool_check(nullptr),
      pinyard_pool_trim(nullptr, nullptr),
      pinyard_block_resize(nullptr, 1),
      pinyard_block_give(block.out(), &ticket),
      pinyard_sender_send(nullptr, nullptr, 0),
      pinyard_receiver_receive(nullptr, 0, block.out()),
      pinyard_endpoint_share(nullptr, buffer, PINYARD_ACCESS_REMOTE_READ, nullptr, loan.out()),
      pinyard_endpoint_connect(nullptr, nullptr, 0, peer.out()),
      pinyard_export_revoke(nullptr, 0),
      pinyard_peer_map(nullptr, nullptr, 0, PINYARD_ACCESS_REMOTE_READ, nullptr, view.out()),
      pinyard_peer_read(nullptr, nullptr, 0, 0, buffer),
      pinyard_peer_supports(nullptr, nullptr),
  };
  for (const pinyard_status& status : statuses) {
    EXPECT_EQ(status, PINYARD_INVALID) << "call " << &status - statuses;
  }
}

TEST(CNull, HoldsNothing) {
  std::size_t size = 1;
  EXPECT_EQ(pinyard_pool_descriptor(nullptr, &size), nullptr);
  EXPECT_EQ(size, 0U);
  EXPECT_EQ(pinyard_endpoint_address(nullptr, nullptr), nullptr);
  EXPECT_EQ(pinyard_export_handle(nullptr, nullptr), nullptr);
  EXPECT_EQ(pinyard_registration_key(nullptr), nullptr);
  EXPECT_EQ(pinyard_registration_range(nullptr).size, 0U);
  EXPECT_EQ(pinyard_block_buffer(nullptr).size, 0U);
  EXPECT_EQ(pinyard_block_release(nullptr).size, 0U);
  EXPECT_EQ(pinyard_pool_extent(nullptr).size, 0U);
  EXPECT_EQ(pinyard_cache_evict(nullptr, SIZE_MAX), 0U);
  EXPECT_FALSE(pinyard_sender_has_receiver(nullptr));
  EXPECT_TRUE(pinyard_view_stale(nullptr));
}

TEST(CStructs, AMissingSizeOrAWildValueIsRefused) {
  CPool pool;
  pinyard_pool_options options{.size = 4096};
  EXPECT_C_FAILS(pinyard_pool_create(&options, pool.out()), PINYARD_INVALID, "struct_size is 0");
  options.struct_size = SIZE_MAX;
  EXPECT_C_FAILS(pinyard_pool_create(&options, pool.out()), PINYARD_INVALID, "struct_size");
  options = {
      .struct_size = sizeof options, .size = 4096, .memory = static_cast<pinyard_memory>(256)};
  EXPECT_C_FAILS(pinyard_pool_create(&options, pool.out()), PINYARD_INVALID, "256 is no kind");
  options = {.struct_size = sizeof options, .size = 4096, .node = 1};
  EXPECT_C_FAILS(pinyard_pool_create(&options, pool.out()), PINYARD_INVALID, "ON_NODE");
  options = {.struct_size = sizeof options, .size = 4096, .flags = 1U << 20U};
  EXPECT_C_FAILS(pinyard_pool_create(&options, pool.out()), PINYARD_UNSUPPORTED, "0x100000");
  options.flags = 0;
  ASSERT_C_OK(pinyard_pool_create(&options, pool.out()));
  pinyard_pool_stats stats{};
  EXPECT_C_FAILS(pinyard_pool_get_stats(pool, &stats), PINYARD_INVALID, "struct_size is 0");
}

TEST(CBuffers, AreClassifiedSlicedAndCopied) {
  char text[] = "abcdef";
  pinyard_buffer whole{};
  pinyard_buffer part{};
  ASSERT_C_OK(pinyard_classify(text, 6, &whole));
  EXPECT_EQ(whole.memory, PINYARD_MEMORY_HOST);
  ASSERT_C_OK(pinyard_slice(whole, 2, 2, &part));
  ASSERT_C_OK(pinyard_copy(part, pinyard_host_const("XY", 2)));
  EXPECT_STREQ(text, "abXYef");
  EXPECT_C_FAILS(pinyard_slice(whole, 5, 2, &part), PINYARD_INVALID);
  EXPECT_NE(pinyard_copy(pinyard_host_const(text, 2), part), PINYARD_OK);
  EXPECT_STREQ(text, "abXYef");
}

TEST(CProcess, DescribesLogsAndCheckpoints) {
  EXPECT_TRUE(in_child([] {
    EXPECT_EQ(pinyard_version(), version());
    char* json = nullptr;
    ASSERT_C_OK(pinyard_describe(&json));
    EXPECT_EQ(json, describe());
    std::free(json);

    static pinyard_log_level heard;
    pinyard_set_log_callback([](pinyard_log_level level, const char*, void*) { heard = level; },
                             nullptr);
    EXPECT_C_FAILS(pinyard_configure("log.level=error, plugin_path=/no/such"), PINYARD_UNSUPPORTED);
    EXPECT_EQ(heard, PINYARD_LOG_ERROR);

    EXPECT_C_FAILS(pinyard_checkpoint(PINYARD_CHECKPOINT_RESUME), PINYARD_INVALID);
    EXPECT_C_OK(pinyard_checkpoint(PINYARD_CHECKPOINT_PREPARE));
    EXPECT_C_OK(pinyard_checkpoint(PINYARD_CHECKPOINT_RESTART));
  }));
}

}  // namespace
}  // namespace pinyard::test
