// The last member of a named pool lingers, and a full pool makes room or names its channels.
#include <sys/wait.h>

#include <csignal>
#include <functional>
#include <thread>

#include "base/deadline.hpp"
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
  for (const bool calls_exit : {false, true}) {
    Child producer{[&](Link& link) {
      const Pool pool = with_a_message(join());
      handle(SIGUSR1);
      link.signal();
      if (calls_exit) std::exit(0);
    }};
    producer.link().await();
    keep_signalling(producer, SIGUSR1, [end = Deadline{100ms}] { return end.passed(); });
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

TEST_F(Linger, EndsWithItsTime) {
  with_a_message(join(20ms)).reset();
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

TEST_F(Linger, IsNotDoneByExitInASignalHandler) {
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

}  // namespace
}  // namespace pinyard::test
