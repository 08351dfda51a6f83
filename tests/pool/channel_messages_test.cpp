// Messages of several parts, and backlogs that are longer than a channel's ring.
#include <random>
#include <thread>

#include "pool/inspect.hpp"
#include "pool/member/pool_lock.hpp"
#include "pool/messages.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

constexpr SenderOptions without_limit{.depth = SIZE_MAX};

class Parts : public testing::Test {
 protected:
  Pool pool_ = shared_pool();
  Sender sender_ = must(pool_.sender("parts", {.depth = 2}));
  Receiver receiver_ = must(attach_to(pool_).receiver("parts"));
};

TEST_F(Parts, ArriveTogetherAndInOrder) {
  for (const std::size_t count : {0, 1, 2, 256, 65536}) {
    std::vector<Block> parts = stamped_parts(pool_, 5, count);
    ASSERT_OK(sender_.send(parts, no_wait));
    EXPECT_TRUE(std::ranges::none_of(parts, [](const Block& part) { return bool{part}; }));
    EXPECT_EQ(receiver_.backlog(), 1U);
    EXPECT_EQ(pool_.stats().in_transit, 64 * count);
    EXPECT_OK(pool_.check());
    EXPECT_TRUE(has_stamps(must(receiver_.receive_parts(no_wait)), 5, count));
  }
  EXPECT_TRUE(is_whole(pool_));
}

TEST_F(Parts, KeepTheirSizesAndMayBeClones) {
  const Block original = stamped(pool_, 3, 5000);
  std::array parts{must(original.clone()), stamped(pool_, 4, 3 * MiB + 1), stamped(pool_, 5, 9),
                   must(original.clone())};
  ASSERT_OK(sender_.send(parts, no_wait));
  EXPECT_OK(pool_.check());
  std::vector<std::pair<std::uint64_t, std::size_t>> got;
  for (const Block& part : must(receiver_.receive_parts(no_wait))) {
    got.emplace_back(stamp_of(part), part.buffer().size());
  }
  EXPECT_EQ(got, (decltype(got){{3, 5000}, {4, 3 * MiB + 1}, {5, 9}, {3, 5000}}));
  EXPECT_EQ(pool_.stats().used, 5000U);
}

TEST_F(Parts, MayLieInAnyOrderInTheirSlabs) {
  constexpr std::array<std::size_t, 4> sizes{64, 192, 1000, 5000};
  std::vector<Block> parts(2000);
  for (std::size_t index = 0; index < parts.size(); ++index) {
    parts[index] = must(pool_.allocate(sizes.at(index / 500) - index % 7));
    if (index % 50 == 0) parts[index] = must(parts[index].clone());
  }
  std::mt19937 random{1};
  for (auto run = parts.begin(); run != parts.end(); run += 80) std::shuffle(run, run + 80, random);
  const auto places = [](const Pool& pool, std::span<const Block> blocks) {
    std::vector<std::pair<std::size_t, std::size_t>> all;
    for (const Block& block : blocks)
      all.emplace_back(offset_in(pool, block), block.buffer().size());
    return all;
  };
  const auto sent = places(pool_, parts);
  must(must(pool_.sender("own")).send(parts, no_wait));
  EXPECT_EQ(places(pool_, must(must(pool_.receiver("own")).receive_parts(no_wait))), sent);
  EXPECT_TRUE(is_whole(pool_));
}

TEST_F(Parts, AreLeftInTheChannelByReceive) {
  send_parts(pool_, sender_, 1, 3);
  EXPECT_FAILS(receiver_.receive(long_wait), Errc::invalid, "receive_parts");
  EXPECT_TRUE(has_stamps(must(receiver_.receive_parts(no_wait)), 1, 3));
  send_parts(pool_, sender_, 7, 1);
  EXPECT_EQ(stamp_of(must(receiver_.receive(no_wait))), 7U);
  EXPECT_FAILS(receiver_.receive_parts(no_wait), Errc::timed_out);
}

TEST_F(Parts, AllStayWithTheCallerOnFailure) {
  std::vector<Block> parts = stamped_parts(pool_, 1, 65537);
  EXPECT_FAILS(sender_.send(parts, no_wait), Errc::invalid, "at most 65536");
  parts.resize(4);
  EXPECT_OK(sender_.send(std::span{parts}.first(0), no_wait));
  EXPECT_OK(sender_.send_empty(no_wait));
  EXPECT_FAILS(sender_.send(parts, std::chrono::milliseconds{1}), Errc::timed_out);
  parts.emplace_back();
  EXPECT_FAILS(sender_.send(parts, no_wait), Errc::invalid, "part 4 is an empty Block");
  parts.back() = must(shared_pool().allocate(8));
  EXPECT_FAILS(sender_.send(parts, no_wait), Errc::invalid, "another Pool");
  parts.pop_back();
  EXPECT_TRUE(has_stamps(parts, 1, 4));
  EXPECT_EQ(pool_.stats().in_transit, 0U);
  parts.clear();
  EXPECT_TRUE(is_whole(pool_));
}

TEST_F(Parts, AreDroppedTogether) {
  Sender dropping = must(pool_.sender("parts", {1, WhenFull::drop_oldest}));
  for (const int first : {10, 20, 30}) send_parts(pool_, dropping, first, 5);
  EXPECT_EQ(dropping.dropped(), 2U);
  EXPECT_TRUE(has_stamps(must(receiver_.receive_parts(no_wait)), 30, 5));
  EXPECT_TRUE(is_whole(pool_));
}

TEST_F(Parts, OutliveTheirSenderOnlyIfSent) {
  Child child{[&](Link& link) {
    Pool own = attach_to(pool_);
    Sender sender = must(own.sender("parts", {.depth = 1}));
    send_parts(own, sender, 1, 65536);
    link.signal();
    send_parts(own, sender, 2, 65536);
  }};
  child.link().await();
  ASSERT_TRUE(eventually([&] { return pool_.stats().in_transit == 64 * (2 * 65536 - 1); }));
  child.kill();
  EXPECT_EQ(must(pool_.reclaim()), 64U * 65536);
  EXPECT_TRUE(has_stamps(must(receiver_.receive_parts(no_wait)), 1, 65536));
  EXPECT_TRUE(is_whole(pool_));
}

TEST(Backlog, OfAnyLengthArrivesInOrderFromAFileWhoseSenderDied) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  constexpr std::uint64_t count = 100'000;
  EXPECT_TRUE(in_child([&] {
    Pool pool = must(Pool::create({.size = 8 * MiB, .path = path}));
    Sender sender = must(pool.sender("deep", without_limit));
    for (std::uint64_t number = 0; number < count; ++number) send_stamped(pool, sender, number);
    ::_exit(0);
  }));
  EXPECT_EQ(must(pool::inspect(path)).channels.at(0).bytes, 64 * count);
  Pool pool = must(Pool::open(path));
  EXPECT_EQ(must(pool.reclaim()), 0U);
  Receiver receiver = must(pool.receiver("deep"));
  EXPECT_EQ(receiver.backlog(), count);
  for (std::uint64_t number = 0; number < count; ++number) {
    ASSERT_EQ(stamp_of(must(receiver.receive(no_wait))), number);
  }
  EXPECT_TRUE(is_whole(pool));
}

// A queued block's state has only the low 19 bits of its position.
TEST(Backlog, KeepsADeadSendersBlockBehindHalfAMillionMessages) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("deep", without_limit));
  for (int count = 0; count < (1 << 19) + 5; ++count) must(sender.send_empty(no_wait));
  EXPECT_TRUE(in_child([&] {
    Pool own = attach_to(pool);
    Sender last = must(own.sender("deep", without_limit));
    send_stamped(own, last, 1);
    ::_exit(0);
  }));
  EXPECT_EQ(must(pool.reclaim()), 0U);
  sender.reset();
  EXPECT_EQ(must(pool.remove_channel("deep")), 64U);
}

TEST(Backlog, IsFullAtExactlyItsDepth) {
  for (const std::size_t depth : {1025, 2048, 5000}) {
    Pool pool = shared_pool();
    Sender sender = must(pool.sender("deep", {depth}));
    Sender shallow = must(pool.sender("deep"));
    Receiver receiver = must(pool.receiver("deep"));
    for (int round = 0; round < 3; ++round) {
      while (sender.send_empty(no_wait)) {
      }
      EXPECT_EQ(sender.backlog(), depth);
      EXPECT_FAILS(shallow.send_empty(no_wait), Errc::timed_out, "1024");
      while (receiver.backlog() > 1023) must(receiver.receive(no_wait));
      EXPECT_OK(shallow.send_empty(no_wait));
      EXPECT_OK(pool.check());
    }
  }
}

TEST(Backlog, FailsItsCheckIfASavedCellDiffersFromTheRing) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("deep", without_limit));
  for (int number = 0; number < 1025; ++number) send_stamped(pool, sender, number);
  EXPECT_OK(pool.check());
  ++core_of(pool).metadata().segment(0)[500];
  EXPECT_FAILS(pool.check(), Errc::corrupt, "channel 0");
}

TEST(Backlog, SharesThePoolsRoomAndGivesItBack) {
  Pool pool = shared_pool(MiB);
  Sender first = must(pool.sender("first", without_limit));
  Sender second = must(pool.sender("second", without_limit));
  while (first.send_empty(no_wait)) {
  }
  EXPECT_EQ(first.backlog(), MiB / 64 + 1024);
  for (int count = 0; count < 1024; ++count) ASSERT_OK(second.send_empty(no_wait));
  EXPECT_FAILS(second.send_empty(std::chrono::milliseconds{1}), Errc::timed_out, "no room");
  const std::jthread reader{[&] {
    Receiver receiver = must(pool.receiver("first"));
    for (int count = 0; count < 1024; ++count) must(receiver.receive(no_wait));
  }};
  EXPECT_OK(second.send_empty(long_wait));
}

TEST(Backlog, OfADroppingSenderKeepsTheNewestWhenThePoolHasNoRoomForMore) {
  for (const std::size_t depth : {std::size_t{3000}, SIZE_MAX}) {
    Pool pool = shared_pool(MiB);
    Sender sender = must(pool.sender("deep", {depth, WhenFull::drop_oldest}));
    for (int count = 0; count < 20'000; ++count) ASSERT_OK(sender.send_empty(no_wait));
    EXPECT_GE(sender.backlog(), std::min(depth, MiB / 64));
    EXPECT_EQ(sender.backlog() + sender.dropped(), 20'000U);
  }
}

TEST(Backlog, KeepsItsTimeOutsAndInterruptsWhileAnotherHasThePoolsLock) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("deep", without_limit));
  Receiver receiver = must(pool.receiver("deep"));
  for (int count = 0; count < 2048; ++count) must(sender.send_empty(no_wait));
  Sender dropping = must(pool.sender("deep", {SIZE_MAX, WhenFull::drop_oldest}));
  Pool other = attach_to(pool);
  pool::PoolLock lock{core_of(other).membership()};
  must(lock.acquire());
  for (Sender* each : {&sender, &dropping}) {
    EXPECT_FAILS(each->send_empty(std::chrono::milliseconds{1}), Errc::timed_out, "lock");
    each->interrupt();
    EXPECT_FAILS(each->send_empty(std::chrono::hours{1}), Errc::interrupted);
  }
  for (int count = 0; count < 2048; ++count) ASSERT_OK(receiver.receive(no_wait));
  EXPECT_OK(sender.send_empty(no_wait));
}

TEST(Backlog, GivesEachMessageToOneOfManyReceiversWhileItGrowsAndShrinks) {
  constexpr std::uint64_t senders = 3;
  constexpr std::uint64_t each = 12'000;
  Pool pool = shared_pool();
  std::vector<std::atomic<int>> seen(senders * each);
  std::vector<std::jthread> threads;
  for (std::uint64_t id = 0; id < senders; ++id) {
    threads.emplace_back([&, id] {
      Sender sender = must(pool.sender("deep", {std::size_t{2500} << id}));
      for (std::uint64_t index = 0; index < each; ++index) {
        send_parts(pool, sender, id * each + index, 1 + index % 3);
      }
    });
    threads.emplace_back([&] {
      Receiver receiver = must(pool.receiver("deep", {true, senders}));
      std::array<std::uint64_t, senders> next{};
      while (const auto parts = receiver.receive_parts(long_wait)) {
        const std::uint64_t number = stamp_of(parts->front());
        ASSERT_TRUE(has_stamps(*parts, number, 1 + number % each % 3));
        ASSERT_LE(std::exchange(next[number / each], number + 1), number) << "overtaken";
        ++seen[number];
        if (number % 4000 == 0) std::this_thread::sleep_for(std::chrono::milliseconds{20});
      }
    });
  }
  threads.clear();
  EXPECT_TRUE(std::ranges::all_of(seen, [](const auto& times) { return times == 1; }));
  EXPECT_TRUE(is_whole(pool));
}

TEST(Backlog, TouchesNoMemoryOfAPoolOverTheCallersRange) {
  const auto range = must(os::Mapping::create({.size = MiB, .protection = PROT_NONE}));
  Pool pool = must(Pool::over({range.data(), range.size()}));
  Sender sender = must(pool.sender("deep", without_limit));
  Receiver receiver = must(pool.receiver("deep"));
  for (int count = 0; count < 3000; ++count) {
    std::array parts{must(pool.allocate(64)), must(pool.allocate(64))};
    ASSERT_OK(sender.send(parts, no_wait));
  }
  for (int count = 0; count < 3000; ++count) {
    ASSERT_EQ(must(receiver.receive_parts(no_wait)).size(), 2U);
  }
}

}  // namespace
}  // namespace pinyard::test
