#include <poll.h>

#include <cstring>

#include "c/handles.hpp"
#include "support/child.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

char* text_in(const pinyard_block* block) {
  return static_cast<char*>(pinyard_block_buffer(block).address);
}

pinyard_pool_stats stats_of(const pinyard_pool* pool) {
  pinyard_pool_stats stats{.struct_size = sizeof stats};
  EXPECT_C_OK(pinyard_pool_get_stats(pool, &stats));
  return stats;
}

TEST(CPoolTest, IsFoundByItsName) {
  const std::string name = "c-" + std::to_string(::getpid());
  pinyard_pool_options options{
      .struct_size = sizeof options, .size = 1 << 20, .name = name.c_str()};
  CPool made;
  CPool found;
  EXPECT_EQ(pinyard_pool_find(name.c_str(), found.out()), PINYARD_GONE);
  EXPECT_EQ(pinyard_pool_find(nullptr, found.out()), PINYARD_INVALID);
  ASSERT_C_OK(pinyard_pool_join_or_create(&options, made.out()));
  ASSERT_C_OK(pinyard_pool_find(name.c_str(), found.out()));
  std::array<std::uint64_t, 2> id{};
  std::array<std::uint64_t, 2> same{1};
  ASSERT_C_OK(pinyard_pool_id(made, id.data()));
  ASSERT_C_OK(pinyard_pool_id(found, same.data()));
  EXPECT_EQ(id, same);
}

TEST(CPoolTest, TakesTheFlagsForElasticAndForeignPools) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  pinyard_pool_options options{
      .struct_size = sizeof options, .size = 1 << 20, .flags = PINYARD_POOL_ELASTIC};
  CPool elastic;
  CPool made;
  CPool opened;
  EXPECT_C_OK(pinyard_pool_create(&options, elastic.out()));
  options.path = path.c_str();
  EXPECT_C_FAILS(pinyard_pool_create(&options, made.out()), PINYARD_UNSUPPORTED);
  options.flags = PINYARD_POOL_ANY_OWNER;
  ASSERT_C_OK(pinyard_pool_join_or_create(&options, made.out()));
  if (::chown(path.c_str(), ::geteuid() + 1, -1) == 0) {
    EXPECT_C_FAILS(pinyard_pool_open(path.c_str(), opened.out()), PINYARD_DENIED);
  }
  EXPECT_C_FAILS(pinyard_pool_open_with(path.c_str(), 1, opened.out()), PINYARD_UNSUPPORTED);
  EXPECT_C_OK(pinyard_pool_open_with(path.c_str(), PINYARD_POOL_ANY_OWNER, opened.out()));
}

TEST(CPoolTest, ABlockCrossesAChannelBetweenProcesses) {
  Child producer{[](Link& link) {
    const auto descriptor = link.receive();
    CPool pool;
    CSender sender;
    CBlock block;
    ASSERT_C_OK(pinyard_pool_attach(descriptor.data(), descriptor.size(), pool.out()));
    ASSERT_C_OK(pinyard_pool_sender(pool, "news", sender.out()));
    EXPECT_TRUE(pinyard_sender_has_receiver(sender));
    ASSERT_C_OK(pinyard_pool_allocate(pool, 6, 0, block.out()));
    std::strcpy(text_in(block), "hello");
    ASSERT_C_OK(pinyard_sender_send(sender, block.out(), PINYARD_FOREVER));
    EXPECT_EQ(block, nullptr);
  }};
  CPool pool;
  CReceiver receiver;
  CBlock block;
  ASSERT_C_OK(pinyard_pool_from_hints("size=1M, shared", pool.out()));
  const pinyard_receiver_options one_sender{sizeof one_sender, 0, 1};
  ASSERT_C_OK(pinyard_pool_receiver_with(pool, "news", &one_sender, receiver.out()));
  EXPECT_C_FAILS(pinyard_receiver_receive(receiver, 0, block.out()), PINYARD_TIMED_OUT);
  pollfd readable{-1, POLLIN};
  ASSERT_C_OK(pinyard_receiver_file_descriptor(receiver, &readable.fd));

  std::size_t size = 0;
  const void* descriptor = pinyard_pool_descriptor(pool, &size);
  producer.link().send({static_cast<const std::byte*>(descriptor), size});
  ASSERT_EQ(::poll(&readable, 1, 60'000), 1);
  ASSERT_C_OK(pinyard_receiver_receive(receiver, PINYARD_FOREVER, block.out()));
  EXPECT_STREQ(text_in(block), "hello");
  EXPECT_TRUE(producer.succeeds());
  CBlock none;
  EXPECT_C_FAILS(pinyard_receiver_receive(receiver, PINYARD_FOREVER, none.out()), PINYARD_GONE);
}

TEST(CPoolTest, ACloneKeepsTheRoomForWhichAnAllocationWaits) {
  CPool pool;
  CBlock block;
  CBlock clone;
  ASSERT_C_OK(pinyard_pool_from_hints("size=1M, shared", pool.out()));
  ASSERT_C_OK(pinyard_pool_allocate_within(pool, 1 << 20, 0, PINYARD_FOREVER, block.out()));
  ASSERT_C_OK(pinyard_block_clone(block, clone.out()));
  pinyard_block* third = nullptr;
  ASSERT_C_OK(pinyard_block_clone_within(block, 0, &third));
  pinyard_block_free(third);
  EXPECT_EQ(text_in(clone), text_in(block));
  EXPECT_C_FAILS(pinyard_block_resize(clone, 1), PINYARD_BUSY);
  pinyard_block_free(std::exchange(*block.out(), nullptr));
  EXPECT_C_FAILS(pinyard_block_clone(nullptr, block.out()), PINYARD_INVALID);
  EXPECT_C_FAILS(pinyard_pool_allocate_within(pool, 1, 0, 1000, block.out()), PINYARD_TIMED_OUT);
  pinyard_pool_interrupt(nullptr);
  pinyard_pool_interrupt(pool);
  EXPECT_C_FAILS(pinyard_pool_allocate_within(pool, 1, 0, PINYARD_FOREVER, block.out()),
                 PINYARD_INTERRUPTED);
  EXPECT_STREQ(pinyard_status_name(PINYARD_INTERRUPTED), "interrupted");
  pinyard_block_free(std::exchange(*clone.out(), nullptr));
  EXPECT_C_OK(pinyard_pool_allocate_within(pool, 1, 0, 0, block.out()));
}

TEST(CPoolTest, ABlockIsResizedGivenTakenReleasedAndAdopted) {
  CPool pool;
  CBlock block;
  const pinyard_pool_options options{
      .struct_size = sizeof options, .size = 8 << 20, .flags = PINYARD_POOL_SHARED};
  ASSERT_C_OK(pinyard_pool_create(&options, pool.out()));
  ASSERT_C_OK(pinyard_pool_allocate(pool, 3, 4096, block.out()));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(text_in(block)) % 4096, 0U);
  std::strcpy(text_in(block), "ab");
  ASSERT_C_OK(pinyard_block_resize(block, 2 << 20));
  std::memset(text_in(block) + 3, 1, (2 << 20) - 3);

  pinyard_ticket ticket{};
  EXPECT_C_FAILS(pinyard_block_give(block.out(), nullptr), PINYARD_INVALID);
  ASSERT_C_OK(pinyard_block_give(block.out(), &ticket));
  EXPECT_EQ(stats_of(pool).in_transit, 2U << 20);
  ASSERT_C_OK(pinyard_pool_take(pool, ticket, block.out()));
  const pinyard_buffer released = pinyard_block_release(block.out());
  EXPECT_C_FAILS(pinyard_pool_take(pool, ticket, block.out()), PINYARD_STALE);
  ASSERT_C_OK(pinyard_pool_adopt(pool, released.address, block.out()));
  EXPECT_STREQ(text_in(block), "ab");

  block.reset();
  std::size_t trimmed = 0;
  ASSERT_C_OK(pinyard_pool_trim(pool, &trimmed));
  EXPECT_GE(trimmed, 1U << 20);
  EXPECT_EQ(stats_of(pool).used, 0U);
}

TEST(CPoolTest, APoolInAFileIsReclaimedAfterADeath) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  CPool pool;
  const pinyard_pool_options options{
      .struct_size = sizeof options, .size = 1 << 20, .path = path.c_str()};
  ASSERT_C_OK(pinyard_pool_create(&options, pool.out()));
  Child victim{[&](Link& link) {
    CPool own;
    CBlock block;
    pinyard_ticket ticket{};
    EXPECT_C_FAILS(pinyard_pool_allocate(pool, 1, 0, block.out()), PINYARD_FORKED);
    ASSERT_C_OK(pinyard_pool_open(path.c_str(), own.out()));
    ASSERT_C_OK(pinyard_pool_allocate(own, 300, 0, block.out()));
    ASSERT_C_OK(pinyard_block_give(block.out(), &ticket));
    ASSERT_C_OK(pinyard_pool_allocate(own, 1000, 0, block.out()));
    link.send_value(testing::Test::HasFailure());
    link.await();
  }};
  EXPECT_FALSE(victim.link().receive_value<bool>());
  EXPECT_EQ(stats_of(pool).members, 2U);
  victim.kill();

  std::size_t bytes = 0;
  ASSERT_C_OK(pinyard_pool_reclaim(pool, 0, &bytes));
  EXPECT_EQ(bytes, 1000U);
  ASSERT_C_OK(pinyard_pool_reclaim(pool, PINYARD_RECLAIM_TICKETS, &bytes));
  EXPECT_EQ(bytes, 300U);
  EXPECT_C_OK(pinyard_pool_check(pool));
}

TEST(CPoolTest, AWindowsBlocksKeepItsKindAndOutliveThePoolsHandle) {
  const pinyard_buffer window{reinterpret_cast<void*>(0x1000'0000), 1 << 20, PINYARD_MEMORY_MMIO};
  CPool pool;
  CBlock block;
  ASSERT_C_OK(pinyard_pool_over(window, PINYARD_HEAP_BUMP, pool.out()));
  EXPECT_EQ(pinyard_pool_extent(pool).address, window.address);
  ASSERT_C_OK(pinyard_pool_allocate(pool, 100, 0, block.out()));
  pool.reset();
  EXPECT_EQ(pinyard_block_buffer(block).address, window.address);
  EXPECT_EQ(pinyard_block_buffer(block).memory, PINYARD_MEMORY_MMIO);
}

}  // namespace
}  // namespace pinyard::test
