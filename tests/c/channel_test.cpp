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

TEST_F(CChannel, CarriesPartsToAnInbox) {
  ASSERT_C_OK(pinyard_pool_inbox(pool, nullptr, first.out()));
  const std::string name = pinyard_receiver_name(first);
  ASSERT_C_OK(pinyard_pool_sender(pool, name.c_str(), sender.out()));
  std::array<pinyard_block*, 3> sent{};
  for (std::size_t index = 0; index < 2; ++index) {
    ASSERT_C_OK(pinyard_pool_allocate(pool, 10 + index, 0, &sent[index]));
  }
  EXPECT_C_FAILS(pinyard_sender_send_parts(sender, sent.data(), 3, 0), PINYARD_INVALID, "NULL");
  sent[2] = sent[0];
  EXPECT_C_FAILS(pinyard_sender_send_parts(sender, sent.data(), 3, 0), PINYARD_INVALID, "part 2");
  ASSERT_C_OK(pinyard_sender_send_parts(sender, sent.data(), 2, 0));
  EXPECT_TRUE(sent[0] == nullptr && sent[1] == nullptr);
  EXPECT_C_FAILS(pinyard_sender_flush(sender, 0), PINYARD_TIMED_OUT);

  pinyard_block** parts = nullptr;
  std::size_t count = 0;
  ASSERT_C_OK(pinyard_receiver_receive_parts(first, 0, &parts, &count));
  ASSERT_EQ(count, 2U);
  *block.out() = std::exchange(parts[1], nullptr);
  pinyard_parts_free(parts, count);
  EXPECT_EQ(pinyard_block_buffer(block).size, 11U);
  ASSERT_C_OK(pinyard_sender_flush(sender, 0));
  EXPECT_C_FAILS(pinyard_pool_remove_channel(pool, name.c_str(), nullptr), PINYARD_BUSY);
  first.reset();
  EXPECT_C_FAILS(pinyard_sender_send_parts(sender, nullptr, 0, 0), PINYARD_GONE);
  EXPECT_STREQ(pinyard_receiver_name(nullptr), "");
}

TEST_F(CChannel, RemovesAChannel) {
  ASSERT_C_OK(open_sender(0, SIZE_MAX));
  pinyard_block* sent = nullptr;
  ASSERT_C_OK(pinyard_pool_allocate(pool, 100, 0, &sent));
  ASSERT_C_OK(pinyard_sender_send(sender, &sent, 0));
  sender.reset();
  std::size_t bytes = 0;
  ASSERT_C_OK(pinyard_pool_remove_channel(pool, "jobs", &bytes));
  EXPECT_EQ(bytes, 100U);
}

TEST_F(CChannel, LingersForAsLongAsItWasAsked) {
  const std::string name = "c-linger-" + std::to_string(::getpid());
  pinyard_pool_options options{};
  options.struct_size = sizeof options;
  options.flags = PINYARD_POOL_LINGER;
  options.size = 1 << 20;
  options.name = name.c_str();
  options.linger = 1'000'000;
  pool.reset();
  ASSERT_C_OK(pinyard_pool_create(&options, pool.out()));
  ASSERT_C_OK(open_sender(0, 0));
  ASSERT_C_OK(pinyard_sender_send_empty(sender, 0));
  testing::internal::CaptureStderr();
  pinyard_pool_linger(pool);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("no receiver came"), std::string::npos);
}

TEST_F(CChannel, RefusesBadOptions) {
  EXPECT_C_FAILS(open_sender(2, 0), PINYARD_UNSUPPORTED, "a sender's flags");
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
