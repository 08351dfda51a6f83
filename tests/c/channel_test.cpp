#include "c/handles.hpp"

namespace pinyard::test {
namespace {

class CChannel : public testing::Test {
 protected:
  void SetUp() override { ASSERT_C_OK(pinyard_pool_from_hints("size=1M, shared", pool.out())); }

  pinyard_status open_sender(std::uint64_t flags, std::size_t depth) {
    const pinyard_sender_options options{sizeof options, flags, depth};
    return pinyard_pool_sender_with(pool, "jobs", &options, sender.out());
  }
  pinyard_status open_receiver(CReceiver& receiver, std::uint64_t flags, std::size_t senders = 0) {
    const pinyard_receiver_options options{sizeof options, flags, senders};
    return pinyard_pool_receiver_with(pool, "jobs", &options, receiver.out());
  }

  CPool pool;
  CSender sender;
  CReceiver first;
  CReceiver second;
  CBlock block;
};

TEST_F(CChannel, SharesDropsAndWaitsForSenders) {
  ASSERT_C_OK(open_sender(PINYARD_SENDER_DROP_OLDEST, 2));
  ASSERT_C_OK(open_receiver(first, PINYARD_RECEIVER_SHARED, 2));
  ASSERT_C_OK(open_receiver(second, PINYARD_RECEIVER_SHARED | PINYARD_RECEIVER_KEEP_OPEN));
  for (int count = 0; count < 5; ++count) ASSERT_C_OK(pinyard_sender_send_empty(sender, 0));
  EXPECT_EQ(pinyard_sender_backlog(sender), 2U);
  EXPECT_EQ(pinyard_sender_dropped(sender), 3U);
  EXPECT_EQ(pinyard_receiver_backlog(first), 2U);
  EXPECT_EQ(pinyard_receiver_dropped(first), 3U);
  for (CReceiver* receiver : {&first, &second}) {
    ASSERT_C_OK(pinyard_receiver_receive(*receiver, 0, block.out()));
    EXPECT_NE(block, nullptr);
    EXPECT_EQ(pinyard_block_buffer(block).size, 0U);
    block.reset();
  }
  sender.reset();
  EXPECT_C_FAILS(pinyard_receiver_receive(first, 0, block.out()), PINYARD_TIMED_OUT);
  ASSERT_C_OK(pinyard_pool_sender_with(pool, "jobs", nullptr, sender.out()));
  sender.reset();
  EXPECT_C_FAILS(pinyard_receiver_receive(first, 0, block.out()), PINYARD_GONE);
  EXPECT_C_FAILS(pinyard_receiver_receive(second, 0, block.out()), PINYARD_TIMED_OUT);
}

TEST_F(CChannel, Interrupts) {
  ASSERT_C_OK(open_sender(0, 1));
  ASSERT_C_OK(open_receiver(first, 0));
  pinyard_sender_interrupt(nullptr);
  pinyard_receiver_interrupt(nullptr);
  pinyard_sender_interrupt(sender);
  pinyard_receiver_interrupt(first);
  EXPECT_C_FAILS(pinyard_receiver_receive(first, PINYARD_FOREVER, block.out()),
                 PINYARD_INTERRUPTED);
  ASSERT_C_OK(pinyard_sender_send_empty(sender, PINYARD_FOREVER));
  EXPECT_C_FAILS(pinyard_sender_send_empty(sender, PINYARD_FOREVER), PINYARD_INTERRUPTED);
}

TEST_F(CChannel, RefusesBadOptions) {
  EXPECT_C_FAILS(open_sender(2, 0), PINYARD_UNSUPPORTED, "a sender's flags");
  EXPECT_C_FAILS(open_sender(0, 5000), PINYARD_INVALID, "depth");
  EXPECT_C_FAILS(open_receiver(first, 4), PINYARD_UNSUPPORTED, "a receiver's flags");
  EXPECT_C_FAILS(pinyard_receiver_file_descriptor(first, nullptr), PINYARD_INVALID, "NULL");
  EXPECT_C_FAILS(pinyard_block_message_parts(nullptr, nullptr, nullptr), PINYARD_INVALID, "NULL");
}

TEST_F(CChannel, FindsTheHeaderAndThePayloadOfAMessage) {
  const pinyard_message_options options{sizeof options, 24, 10000, 8192, 0};
  ASSERT_C_OK(pinyard_pool_allocate_message(pool, &options, block.out()));
  pinyard_buffer header{};
  pinyard_buffer payload{};
  ASSERT_C_OK(pinyard_block_message_parts(block, &header, &payload));
  EXPECT_EQ(header.size, 24U);
  EXPECT_EQ(payload.size, 10000U);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(payload.address) % 8192, 0U);
}

}  // namespace
}  // namespace pinyard::test
