// Shared receivers, depths, dropping, awaited senders, and messages other than a plain block.
#include <thread>

#include <pinyard/message.hpp>

#include "os/pages.hpp"
#include "pool/alloc/core.hpp"
#include "pool/fixtures.hpp"
#include "pool/inspect.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

constexpr ReceiverOptions as_shared{.shared = true};

SenderOptions dropping_at(std::size_t depth) { return {depth, WhenFull::drop_oldest}; }

std::vector<std::uint64_t> stamps_until_gone(Receiver& receiver) {
  std::vector<std::uint64_t> stamps;
  for (;;) {
    const Result<Block> block = receiver.receive(long_wait);
    if (!block) {
      EXPECT_FAILS(block, Errc::gone);
      return stamps;
    }
    stamps.push_back(*block ? stamp_of(*block) : 0);
  }
}

class WorkQueue : public testing::TestWithParam<WhenFull> {};
INSTANTIATE_TEST_SUITE_P(Channel, WorkQueue, testing::Values(WhenFull::wait, WhenFull::drop_oldest),
                         [](const auto& each) { return each.index == 0 ? "wait" : "drop"; });

TEST_P(WorkQueue, GivesEachBlockToOneReceiverOrDropsIt) {
  constexpr std::uint64_t senders = 3;
  constexpr std::uint64_t each = 4000;
  Pool pool = shared_pool();
  std::array<std::vector<std::uint64_t>, 4> received;
  std::vector<std::jthread> threads;
  threads.reserve(received.size() + senders);
  for (auto& own : received) {
    threads.emplace_back([&] {
      Receiver receiver = must(attach_to(pool).receiver("jobs", {true, senders}));
      own = stamps_until_gone(receiver);
    });
  }
  for (std::uint64_t id = 0; id < senders; ++id) {
    threads.emplace_back([&, id] {
      Pool own = attach_to(pool);
      Sender sender = must(own.sender("jobs", {std::size_t{8} << id, GetParam()}));
      for (std::uint64_t index = 1; index <= each; ++index) {
        send_stamped(own, sender, index * senders + id);
      }
    });
  }
  threads.clear();

  std::vector<std::uint64_t> all;
  for (const auto& own : received) {
    std::array<std::uint64_t, senders> last{};
    for (const std::uint64_t number : own) {
      ASSERT_LT(std::exchange(last[number % senders], number), number) << "overtaken";
    }
    all.insert(all.end(), own.begin(), own.end());
  }
  std::ranges::sort(all);
  EXPECT_EQ(std::ranges::adjacent_find(all), all.end()) << "delivered twice";
  const std::uint64_t dropped = must(pool.sender("jobs")).dropped();
  EXPECT_EQ(all.size() + dropped, senders * each);
  EXPECT_TRUE(dropped == 0 || GetParam() == WhenFull::drop_oldest);
  EXPECT_TRUE(is_whole(pool));
}

TEST(Channel, HasOneReceiverOrSharedOnesAndForgetsTheDead) {
  Pool pool = shared_pool();
  const Sender sender = must(pool.sender("jobs"));
  Receiver receiver = must(pool.receiver("jobs"));
  EXPECT_FAILS(pool.receiver("jobs", as_shared), Errc::busy, "not shared");
  EXPECT_FAILS(pool.receiver("jobs"), Errc::busy) << "the refusal has closed the first";
  receiver.reset();
  Child child{[&](Link& link) {
    const Receiver own = must(attach_to(pool).receiver("jobs", as_shared));
    link.signal();
    link.await();
  }};
  child.link().await();
  EXPECT_OK(pool.receiver("jobs", as_shared));
  EXPECT_TRUE(sender.has_receiver());
  EXPECT_FALSE(must(pool.sender("other")).has_receiver());
  EXPECT_FAILS(pool.receiver("jobs"), Errc::busy, "must be shared too");
  child.kill();
  EXPECT_FALSE(sender.has_receiver());
  EXPECT_OK(pool.receiver("jobs"));
}

TEST(Channel, CountsEachSharedReceiverOfAMember) {
  for (const bool shared : {false, true}) {
    Pool pool = must(Pool::create({.size = MiB, .shared = shared}));
    const Sender sender = must(pool.sender("jobs"));
    std::array receivers{must(pool.receiver("jobs", as_shared)),
                         must(pool.receiver("jobs", as_shared))};
    for (Receiver& receiver : receivers) {
      EXPECT_TRUE(sender.has_receiver());
      receiver.reset();
    }
    EXPECT_FALSE(sender.has_receiver());
  }
}

TEST(Channel, IsFullForEachSenderAtItsOwnDepth) {
  Pool pool = shared_pool();
  Sender shallow = must(pool.sender("frames", {.depth = 2}));
  Sender deep = must(pool.sender("frames", {.depth = 3}));
  Receiver receiver = must(pool.receiver("frames"));
  Block block = stamped(pool, 9);
  for (const int number : {1, 2}) send_stamped(pool, shallow, number);
  EXPECT_FAILS(shallow.send(block, no_wait), Errc::timed_out, "2 messages");
  send_stamped(pool, deep, 3);
  EXPECT_FAILS(deep.send_empty(std::chrono::milliseconds{5}), Errc::timed_out, "3 messages");
  EXPECT_EQ(shallow.backlog(), 3U);
  EXPECT_OK(receiver.receive(no_wait));
  EXPECT_FAILS(shallow.send(block, no_wait), Errc::timed_out);
  EXPECT_OK(receiver.receive(no_wait));
  EXPECT_EQ(receiver.backlog(), 1U);
  EXPECT_OK(shallow.send(block, no_wait));
}

TEST(Channel, DroppingKeepsTheNewestAndFreesTheRest) {
  Pool pool = shared_pool(4 * MiB);
  Receiver stalled = must(pool.receiver("frames", {.senders = 2}));
  Sender other = must(pool.sender("frames"));
  for (int count = 0; count < 5; ++count) must(other.send_empty(no_wait));
  Sender sender = must(pool.sender("frames", dropping_at(2)));
  for (int number = 1; number <= 2000; ++number) {
    Block frame = stamped(pool, number, MiB);
    ASSERT_OK(sender.send(frame, no_wait));
    ASSERT_EQ(sender.backlog(), 2U);
  }
  EXPECT_EQ(pool.stats().used, 2 * MiB);
  EXPECT_EQ(stalled.dropped(), 5U + 1998);
  other.reset();
  sender.reset();
  EXPECT_EQ(stamps_until_gone(stalled), (std::vector<std::uint64_t>{1999, 2000}));
  EXPECT_TRUE(is_whole(pool));
}

TEST(Channel, DroppingACloneLeavesTheBytesToTheOthers) {
  Pool pool = shared_pool(4 * MiB);
  Sender sender = must(pool.sender("slow", dropping_at(1)));
  Block frame = stamped(pool, 5, 4 * MiB);
  Block clone = must(frame.clone());
  ASSERT_OK(sender.send(frame, no_wait));
  ASSERT_OK(sender.send_empty(no_wait));
  EXPECT_FAILS(pool.allocate(64), Errc::exhausted);
  ASSERT_OK(sender.send(clone, no_wait));
  ASSERT_OK(sender.send_empty(no_wait));
  EXPECT_EQ(sender.dropped(), 3U);
  EXPECT_TRUE(is_whole(pool));
}

// Format 1 counted a cell's laps in 28 bits, of which the last now marks an empty message.
TEST(Channel, CarriesOnWhereItsLapsComeRoundInEitherFormat) {
  for (const std::uint64_t laps : {(1U << 27) - 2, (1U << 27) + 5, (1U << 28) - 2}) {
    Pool pool = shared_pool();
    Sender sender = must(pool.sender("old"));
    Receiver receiver = must(pool.receiver("old"));
    pool::Channel& channel = pool::core_of(detail::PoolAccess::core(pool)).metadata().channel(0);
    for (auto& cell : channel.cells) cell.set(laps << 36);
    for (auto* place : {&channel.head, &channel.tail}) place->set(laps * pool::ring_size);
    for (std::uint64_t number = 1; number < 3 * pool::ring_size; ++number) {
      send_stamped(pool, sender, number);
      ASSERT_OK(sender.send_empty(no_wait));
      ASSERT_TRUE(number % 512 != 1 || succeeded(pool.check()));
      ASSERT_EQ(stamp_of(must(receiver.receive(no_wait))), number);
      ASSERT_FALSE(must(receiver.receive(no_wait)));
    }
  }
}

TEST(Channel, RefusesBadOptionsBeforeItMakesAnything) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  Pool pool = must(Pool::create({.size = MiB, .path = path}));
  EXPECT_FAILS(pool.sender("a", {.when_full = WhenFull{2}}), Errc::invalid, "when_full");
  EXPECT_FAILS(pool.sender("", dropping_at(1)), Errc::invalid, "1 to 63");
  EXPECT_FAILS(pool.receiver("a", {.senders = SIZE_MAX}), Errc::invalid, "at most");
  EXPECT_FAILS(pool.receiver(std::string(64, 'a'), as_shared), Errc::invalid, "1 to 63");
  EXPECT_TRUE(must(pool::inspect(path)).channels.empty());
  EXPECT_OK(pool.sender("a", {.depth = 1024}));
}

TEST(Channel, EmptyAndInheritedEndsDoNothing) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("a", dropping_at(1)));
  Receiver receiver = must(pool.receiver("a", as_shared));
  for (int count = 0; count < 2; ++count) must(sender.send_empty(no_wait));
  const auto expect_inert = [&](Errc code) {
    sender.interrupt();
    receiver.interrupt();
    EXPECT_FAILS(sender.send_empty(no_wait), code, "Sender");
    EXPECT_FAILS(receiver.file_descriptor(), code, "Receiver");
    EXPECT_EQ(sender.backlog() + sender.dropped() + receiver.backlog() + receiver.dropped(), 0U);
    receiver.reset();
  };
  EXPECT_TRUE(in_child([&] { expect_inert(Errc::forked); }));
  EXPECT_TRUE(sender.has_receiver());
  sender.reset();
  receiver.reset();
  expect_inert(Errc::invalid);
}

TEST(Channel, WaitsForSendersThatHaveNotStarted) {
  Pool pool = shared_pool();
  Receiver of_three = must(pool.receiver("batches", {.shared = true, .senders = 3}));
  Receiver for_ever =
      must(pool.receiver("batches", {.shared = true, .senders = 1, .keep_open = true}));
  for (int started = 0; started < 3; ++started) {
    EXPECT_FAILS(of_three.receive(std::chrono::milliseconds{1}), Errc::timed_out) << started;
    EXPECT_TRUE(in_child([&] {
      const Sender sender = must(attach_to(pool).sender("batches"));
      if (started == 1) ::_exit(0);  // One that dies has come too.
    }));
  }
  EXPECT_FAILS(of_three.receive(long_wait), Errc::gone);
  EXPECT_FAILS(for_ever.receive(std::chrono::milliseconds{1}), Errc::timed_out);
}

TEST(Channel, AnEmptyMessageKeepsItsTurnAndNeedsNoRoom) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  {
    Pool pool = must(Pool::create({.size = MiB, .path = path}));
    Sender sender = must(pool.sender("jobs"));
    Block all = stamped(pool, 5, MiB);
    ASSERT_OK(sender.send_empty(no_wait));
    ASSERT_OK(sender.send(all, no_wait));
    ASSERT_OK(sender.send_empty(no_wait));
    EXPECT_FAILS(sender.send(all, no_wait), Errc::invalid, "send_empty");
  }
  Pool pool = must(Pool::open(path));
  Receiver receiver = must(pool.receiver("jobs", {.senders = 1}));
  EXPECT_EQ(receiver.backlog(), 3U);
  EXPECT_EQ(stamps_until_gone(receiver), (std::vector<std::uint64_t>{0, 5, 0}));
  EXPECT_TRUE(is_whole(pool));
}

TEST(Message, CarriesAHeaderBesideAnAlignedPayload) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("frames"));
  Receiver receiver = must(attach_to(pool).receiver("frames"));
  for (const std::size_t header : {0, 1, 64, 5000}) {
    for (const std::size_t payload : {0, 1, 4096, 100'001, 4 << 20}) {
      Block sent = must(allocate_message(pool, {header, payload}));
      fill_pattern(must(message_parts(sent)).header.writable_bytes(), 1);
      fill_pattern(must(message_parts(sent)).payload.writable_bytes(), 2);
      ASSERT_OK(sender.send(sent, no_wait));
      const Block block = must(receiver.receive(no_wait));
      const MessageParts parts = must(message_parts(block));
      EXPECT_EQ(parts.header.size(), header);
      EXPECT_EQ(parts.payload.size(), payload);
      EXPECT_TRUE(has_pattern(parts.header.bytes(), 1) && has_pattern(parts.payload.bytes(), 2));
      EXPECT_EQ(parts.header.address() % 16, 0U);
      EXPECT_TRUE(payload == 0 || parts.payload.address() % os::page_size() == 0);
    }
  }
}

TEST(Message, FitsAPoolMadeForItsPartsAndAPage) {
  for (const std::size_t payload : {64 * KiB, 900 * KiB, 4 * MiB}) {
    Pool pool = shared_pool(payload + 4 * KiB);
    EXPECT_OK(allocate_message(pool, {.header_size = 256, .payload_size = payload}));
  }
}

TEST(Message, WaitsForRoom) {
  Pool pool = shared_pool(MiB);
  Block all = must(pool.allocate(MiB));
  EXPECT_FAILS(allocate_message(pool, {8, 8}), Errc::exhausted);
  EXPECT_FAILS(allocate_message(pool, {8, 8, 0, std::chrono::milliseconds{1}}), Errc::timed_out);
  const std::jthread consumer{[&] { all.reset(); }};
  EXPECT_OK(allocate_message(pool, {.header_size = 8, .wait = long_wait}));
}

TEST(Message, RefusesBadSizesAndOtherBlocks) {
  Pool pool = shared_pool();
  EXPECT_FAILS(allocate_message(pool, {.header_size = MiB + 1}), Errc::invalid, "at most 1 MiB");
  EXPECT_FAILS(allocate_message(pool, {.payload_size = SIZE_MAX}), Errc::invalid, "payload");
  EXPECT_FAILS(allocate_message(pool, {8, 8, 48}), Errc::invalid, "power of two");
  EXPECT_EQ(pool.stats().used, 0U);
  EXPECT_EQ(must(message_parts(Block{})).payload.size(), 0U);
  EXPECT_FAILS(message_parts(must(pool.allocate(1))), Errc::invalid, "no header");
  Block block = must(allocate_message(pool, {8, 100}));
  const auto bytes = block.buffer().writable_bytes();
  std::ranges::fill(bytes.last(16).first(8), std::byte{0xff});
  EXPECT_FAILS(message_parts(block), Errc::invalid, "overwritten");
}

}  // namespace
}  // namespace pinyard::test
