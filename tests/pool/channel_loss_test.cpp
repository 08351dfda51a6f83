// The last member of a named pool lingers, and a full pool makes room or names its channels.
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <thread>

#include "base/deadline.hpp"
#include "base/sanitizers.hpp"
#include "pool/messages.hpp"

namespace pinyard::test {
namespace {

using namespace std::chrono_literals;

// A member that lingers in vain makes its test time out.
class Linger : public testing::Test {
 protected:
  Pool join(std::chrono::nanoseconds linger = 1h) const {
    return must(Pool::join_or_create({.size = MiB, .name = name_, .linger = linger}));
  }

  static Pool with_a_message(Pool pool, SenderOptions options = {}) {
    Sender sender = must(pool.sender("jobs", options));
    send_stamped(pool, sender, 7);
    return pool;
  }

  // Again and again, since the start of the wait cannot be seen from outside.
  static void keep_signalling(const Child& child, int number, const std::function<bool()>& until) {
    EXPECT_TRUE(eventually([&] { return ::kill(child.pid(), number), until(); }));
  }

  static void handle(int number) {
    std::signal(number, [](int) {});
  }

  void expect_messages(std::uint64_t count) const {
    Receiver receiver = must(must(Pool::find(name_)).receiver("jobs"));
    EXPECT_EQ(receiver.backlog(), count);
    EXPECT_EQ(stamp_of(must(receiver.receive(no_wait))), 7U);
  }

  std::string name_ = concat("linger-", ::getpid());
};

TEST_F(Linger, UntilTheFirstReceiverComesWhateverOtherSignalsDo) {
  for (const std::string_view end : {"return", "exit", "_exit"}) {
    Child producer{[&](Link& link) {
      Pool pool = with_a_message(join());
      handle(SIGUSR1);
      link.signal();
      if (end == "exit") std::exit(0);
      if (end == "return") return;
      pool.linger();
      ::_exit(0);
    }};
    producer.link().await();
    keep_signalling(producer, SIGUSR1, [time = Deadline{60ms}] { return time.passed(); });
    expect_messages(1);
    EXPECT_TRUE(producer.succeeds());
  }
}

TEST_F(Linger, IsLeftToTheLastMemberEvenIfAllLeaveAtOnce) {
  Pool first = with_a_message(join());
  std::array others{with_a_message(join()), must(Pool::find(name_))};
  first.reset();
  const std::jthread one{[&] { others[0].reset(); }};
  const std::jthread another{[&] { others[1].reset(); }};
  std::this_thread::sleep_for(100ms);
  expect_messages(2);
}

TEST_F(Linger, IsDoneForASenderThatCameAfterAReceiverHadLeft) {
  Pool pool = join();
  must(pool.receiver("jobs")).reset();
  const std::jthread producer{[last = with_a_message(std::move(pool))]() mutable { last.reset(); }};
  std::this_thread::sleep_for(50ms);
  expect_messages(1);
}

TEST_F(Linger, IsDoneForWhatIsSentDuringExit) {
  Child producer{[&](Link& link) {
    static Pool pool;
    ASSERT_EQ(std::atexit([] { with_a_message(std::move(pool)).reset(); }), 0);
    pool = join();
    link.signal();
    std::exit(0);
  }};
  producer.link().await();
  std::this_thread::sleep_for(50ms);
  Receiver receiver = must(must(Pool::find(name_)).receiver("jobs"));
  EXPECT_EQ(stamp_of(must(receiver.receive(long_wait))), 7U);
  EXPECT_TRUE(producer.succeeds());
}

TEST_F(Linger, EndsWithItsTimeAndTellsOfTheLoss) {
  testing::internal::CaptureStderr();
  with_a_message(join(20ms)).reset();
  EXPECT_NE(testing::internal::GetCapturedStderr().find("no receiver came"), std::string::npos);
  EXPECT_FAILS(Pool::find(name_), Errc::gone);
  Pool creator = with_a_message(join());
  const Pool hasty = join(0s);
  creator.reset();
}

TEST_F(Linger, IsNotForDroppedMessagesOrThoseThatHadAReceiver) {
  with_a_message(join(), {.when_full = WhenFull::drop_oldest}).reset();
  must(with_a_message(join()).receiver("jobs")).reset();
  with_a_message(must(Pool::create({.size = MiB, .shared = true, .linger = 1h}))).reset();
  EXPECT_FAILS(Pool::find(name_), Errc::gone);
}

TEST_F(Linger, EndsOnCtrlC) {
  for (const int number : {SIGINT, SIGTERM}) {
    Child producer{[&](Link& link) {
      const Pool pool = with_a_message(join());
      handle(number);
      link.signal();
    }};
    producer.link().await();
    keep_signalling(producer, number, [&] {
      siginfo_t ended{};
      ::waitid(P_PID, producer.pid(), &ended, WEXITED | WNOHANG | WNOWAIT);
      return ended.si_pid != 0;
    });
    EXPECT_TRUE(producer.succeeds());
  }
}

TEST_F(Linger, EndsOnACtrlCThatTheProgramKeepsBlocked) {
  EXPECT_TRUE(in_child([&] {
    sigset_t stops;
    ::sigemptyset(&stops);
    ::sigaddset(&stops, SIGINT);
    ::pthread_sigmask(SIG_BLOCK, &stops, nullptr);
    const Pool pool = with_a_message(join());
    ::raise(SIGINT);
  }));
}

TEST_F(Linger, IsNotDoneByExitInASignalHandler) {
  if (under_tsan) GTEST_SKIP() << "TSan reports each call that is unsafe in a signal handler";
  EXPECT_TRUE(in_child([&] {
    static const Pool pool = with_a_message(join());
    std::signal(SIGUSR1, [](int) { std::exit(0); });  // NOLINT(*-signal-handler): as programs do
    ::raise(SIGUSR1);
  }));
}

TEST(FullPool, DropsTheOldestMessagesOfTheMembersDroppingSender) {
  for (const std::size_t size : {std::size_t{3000}, 300 * KiB, MiB + 1}) {
    Pool pool = shared_pool(4 * MiB);
    Sender status = must(pool.sender("status", {.when_full = WhenFull::drop_oldest}));
    Sender frames = must(pool.sender("frames", {SIZE_MAX, WhenFull::drop_oldest}));
    send_stamped(pool, status, 1);
    const std::size_t count = 20 * MiB / size;
    for (std::size_t number = 1; number <= count; ++number) {
      Block frame = must(number % 2 == 0 ? pool.allocate(size) : pool.allocate(size, 0, long_wait));
      stamp(frame, number);
      ASSERT_OK(frames.send(frame, no_wait));
    }
    EXPECT_GE(frames.backlog(), 2 * MiB / size);
    EXPECT_EQ(status.backlog(), 1U);
    Receiver viewer = must(pool.receiver("frames"));
    for (std::size_t number = frames.dropped() + 1; number <= count; ++number) {
      ASSERT_EQ(stamp_of(must(viewer.receive(no_wait))), number);
    }
  }
}

TEST(FullPool, IsSharedWithADroppingSenderThatComesLater) {
  Pool pool = shared_pool(8 * MiB);
  Pool other = attach_to(pool);
  Sender first = must(pool.sender("first", {.when_full = WhenFull::drop_oldest}));
  Sender second = must(other.sender("second", {.when_full = WhenFull::drop_oldest}));
  for (int number = 0; number < 40; ++number) {
    send_stamped(pool, first, number, MiB);
    if (number >= 20) send_stamped(other, second, number, MiB);
  }
  EXPECT_GE(second.backlog(), 2U);
  EXPECT_EQ(first.backlog() + second.backlog(), 8U);
  EXPECT_EQ(stamp_of(must(must(pool.receiver("first")).receive(no_wait))), first.dropped());
}

TEST(FullPool, DropsForASenderThatIsOpenedForEachMessage) {
  Pool pool = shared_pool(4 * MiB);
  for (int number = 0; number < 10; ++number) {
    Block frame = stamped(pool, number, MiB);
    ASSERT_OK(must(pool.sender("frames", {0, WhenFull::drop_oldest})).send(frame, no_wait));
  }
  Sender patient = must(pool.sender("frames"));
  EXPECT_FAILS(pool.allocate(MiB), Errc::exhausted) << "the channel may now have its messages";
}

TEST(FullPool, DropsClonesThatHaveUsedUpTheReferences) {
  Pool pool = shared_pool(MiB);
  Sender status = must(pool.sender("status", {.when_full = WhenFull::drop_oldest}));
  Sender frames = must(pool.sender("frames", {SIZE_MAX, WhenFull::drop_oldest}));
  send_stamped(pool, status, 1);
  const Block frame = stamped(pool, 2);
  for (int count = 0; count < 8300; ++count) {
    Block same = must(frame.clone());
    ASSERT_OK(frames.send(same, no_wait));
  }
  EXPECT_EQ(frames.backlog(), 8191U);
  EXPECT_EQ(status.backlog(), 1U);
}

TEST(FullPool, DropsNothingInVainOrForAnotherMemberOrFromAPatientSender) {
  Pool pool = shared_pool(4 * MiB, Heap::range);
  Sender patient = must(pool.sender("jobs"));
  Sender dropping = must(pool.sender("frames", {.when_full = WhenFull::drop_oldest}));
  send_stamped(pool, patient, 1, 3 * MiB);
  send_stamped(pool, dropping, 2, MiB);
  EXPECT_FAILS(pool.allocate(2 * MiB), Errc::exhausted);
  EXPECT_FAILS(attach_to(pool).allocate(MiB), Errc::exhausted);
  EXPECT_EQ(patient.backlog() + dropping.backlog(), 2U);
  EXPECT_OK(pool.allocate(MiB));
  EXPECT_EQ(patient.backlog(), 1U);
}

TEST(FullPool, NamesTheChannelsThatHoldTheMost) {
  Pool pool = shared_pool(16 * MiB);
  for (const std::size_t size : {2, 5, 1, 3}) {
    Sender sender = must(pool.sender(concat("with ", size)));
    send_stamped(pool, sender, 1, size * MiB);
  }
  const Result<Block> refused = pool.allocate(8 * MiB);
  ASSERT_FAILS(refused, Errc::exhausted, "hold the most");
  const std::string_view text =
      refused.error().message().substr(refused.error().message().find("the most"));
  EXPECT_LT(text.find("with 5"), text.find("with 3"));
  EXPECT_LT(text.find("with 3"), text.find("with 2"));
  EXPECT_NE(text.find("(2 MiB)"), text.npos) << text;
  EXPECT_EQ(text.find("with 1"), text.npos) << text;
}

TEST(FullPool, NamesAChannelThatHasFilledSinceTheLastCensus) {
  Pool pool = shared_pool(4 * MiB);
  std::vector<Block> blocks;
  while (Result<Block> block = pool.allocate(128)) blocks.push_back(std::move(*block));
  Sender sender = must(pool.sender("late", {.depth = SIZE_MAX}));
  for (Block& block : blocks) must(sender.send(block, no_wait));
  EXPECT_FAILS(pool.allocate(128), Errc::exhausted, "\"late\" (about 4");
}

}  // namespace
}  // namespace pinyard::test
