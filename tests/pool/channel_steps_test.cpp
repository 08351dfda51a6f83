// Halts a member at each instruction of a call that races with other takers. It is either killed
// there, or left stopped while the others take the ring once round, and then let go on.
#include <poll.h>
#include <sys/ptrace.h>

#include <climits>
#include <map>
#include <set>
#include <thread>

#include <pinyard/process.hpp>

#include "os/socket.hpp"
#include "pool/messages.hpp"
#include "pool/tracer.hpp"

namespace pinyard::test {
namespace {

// Messages are known by their stamps.
constexpr std::uint64_t empty_stamp = 0;
constexpr std::uint64_t victims_stamp = 7;
constexpr std::uint64_t nothing_taken = UINT64_MAX;

std::uint64_t name_of(const Block& block) { return block ? stamp_of(block) : empty_stamp; }

void let_go_on(const Child& halted) {
  ASSERT_EQ(::ptrace(PTRACE_CONT, halted.pid(), 0, 0), 0);
  const Tracer at_its_end{halted.pid()};
  ASSERT_EQ(::ptrace(PTRACE_DETACH, halted.pid(), 0, 0), 0);
}

struct Call {
  const char* name;
  std::vector<std::uint64_t> queued;
  std::optional<SenderOptions> sends = {};  // otherwise it receives
  bool is_polled = false;
};

void PrintTo(const Call& call, std::ostream* out) { *out << call.name; }

const std::array calls{
    Call{"receive_shared", {1, 2}},
    Call{"receive_an_empty_message", {empty_stamp, 2}},
    Call{"send_and_drop", {1, 2}, SenderOptions{2, WhenFull::drop_oldest}},
    Call{"send_to_a_poller", {}, SenderOptions{}, true},
};

class Race {
 public:
  explicit Race(const Call& call)
      : call_{call}, victim_{[this](Link& link) { play_victim(link); }} {
    must(checkpoint(Checkpoint::prepare));  // The poller's thread would change the victim's path.
    if (call.is_polled) {
      // The victim's first send opens the pipe, in a number of steps that depends on its name.
      must(receiver_.file_descriptor());
      victim_.link().signal();
      victim_.link().await();
      must(receiver_.receive(no_wait));
    }
    for (const std::uint64_t number : call.queued) send(number);
    if (call.sends) unaccounted_.insert(victims_stamp);
    tracer_.emplace(victim_.pid());
  }

  ~Race() { std::ignore = checkpoint(Checkpoint::resume); }

  Tracer& tracer() { return *tracer_; }

  void kill_victim() {
    must(checkpoint(Checkpoint::resume));
    victim_.kill();
    must(pool_.check());
    must(pool_.reclaim());
    drain();
    // Only its own block may be lost with it, and the oldest, if it takes any.
    unaccounted_.erase(victims_stamp);
    if (!call_.queued.empty()) unaccounted_.erase(call_.queued.front());
    EXPECT_TRUE(unaccounted_.empty());
    expect_no_leak();
  }

  void overtake_victim() {
    must(checkpoint(Checkpoint::resume));
    must(pool_.check());
    drain();
    for (std::uint64_t number = 100; number < 1200; ++number) {
      if (sender_.backlog() == 2) account_for(name_of(must(receiver_.receive(no_wait))));
      send(number);
    }
    let_go_on(victim_);
    const auto taken = victim_.link().receive_value<std::uint64_t>();
    EXPECT_EQ(taken == nothing_taken, call_.sends.has_value());
    if (taken != nothing_taken) account_for(taken);
    victim_.kill();
    drain();
    EXPECT_EQ(unaccounted_.size(), receiver_.dropped());
    EXPECT_FALSE(unaccounted_.contains(victims_stamp));
    must(pool_.reclaim());
    expect_no_leak();
  }

 private:
  void play_victim(Link& link) {
    Pool own = attach_to(pool_);
    Sender sender = must(own.sender("jobs", call_.sends.value_or(SenderOptions{})));
    Receiver receiver = must(own.receiver("jobs", {.shared = true}));
    Block block = stamped(own, victims_stamp);
    if (call_.is_polled) {
      link.await();
      must(sender.send_empty(no_wait));
      link.signal();
    }
    ASSERT_TRUE(consent_to_tracing());
    pause_for_tracer();
    if (call_.sends) must(sender.send(block, no_wait));
    const Result<Block> taken = call_.sends ? Block{} : receiver.receive(no_wait);
    pause_for_tracer();
    link.send_value(call_.sends ? nothing_taken : name_of(taken.value()));
  }

  // With no wait: a halted member must not even cost the others a cell.
  void send(std::uint64_t number) {
    Block block = stamped(pool_, number);
    must(number == empty_stamp ? sender_.send_empty(no_wait) : sender_.send(block, no_wait));
    unaccounted_.insert(number);
  }

  void account_for(std::uint64_t number) {
    EXPECT_EQ(unaccounted_.erase(number), 1U) << number << " was delivered twice";
  }

  void drain() {
    if (call_.is_polled && receiver_.backlog() != 0) {
      const int fd = must(receiver_.file_descriptor());
      EXPECT_TRUE(os::wait_until_ready(fd, POLLIN, Deadline{long_wait}));
    }
    Result<Block> block = receiver_.receive(no_wait);
    for (; block; block = receiver_.receive(no_wait)) account_for(name_of(*block));
    EXPECT_FAILS(block, Errc::timed_out);
  }

  void expect_no_leak() {
    receiver_.reset();
    EXPECT_FALSE(sender_.has_receiver());
    EXPECT_TRUE(is_whole(pool_));
  }

  const Call& call_;
  Pool pool_ = shared_pool(256 * KiB, Heap::slab);
  Sender sender_ = must(pool_.sender("jobs", {.depth = 2}));
  Receiver receiver_ = must(pool_.receiver("jobs", {.shared = true}));
  std::set<std::uint64_t> unaccounted_;
  Child victim_;
  std::optional<Tracer> tracer_;
};

// A sender is halted while its inbox ends, and the channel becomes another's.
class SendToAnEndingInbox {
 public:
  Tracer& tracer() { return tracer_; }

  void overtake_victim() {
    std::vector<Receiver> others;  // The sender's channel is given out last.
    while (auto other = pool_.inbox()) others.push_back(std::move(*other));
    inbox_.reset();
    Receiver successor = must(pool_.inbox());
    let_go_on(victim_);
    victim_.link().await();
    EXPECT_FAILS(successor.receive_parts(no_wait), Errc::timed_out);
    EXPECT_TRUE(is_whole(pool_));
  }

 private:
  Pool pool_ = shared_pool(256 * KiB, Heap::slab);
  Receiver inbox_ = must(pool_.inbox({.shared = true}));
  Child victim_{[this](Link& link) {
    Pool own = attach_to(pool_);
    Sender sender = must(own.sender(inbox_.name()));
    std::vector<Block> parts = stamped_parts(own, 1, 2);
    ASSERT_TRUE(consent_to_tracing());
    pause_for_tracer();
    const Result<void> sent = sender.send(parts, no_wait);
    pause_for_tracer();
    EXPECT_TRUE(sent || (sent.error().code() == Errc::gone && has_stamps(parts, 1, 2)));
    parts.clear();
    must(own.trim());
    if (!testing::Test::HasFailure()) link.signal();
  }};
  Tracer tracer_{victim_.pid()};
};

// A receiver is halted in a deep backlog, while the others use its segment and its blocks again.
class ReceiveFromASegment {
 public:
  Tracer& tracer() { return tracer_; }

  void overtake_victim() {
    std::multiset<std::uint64_t> arrived;
    const auto drain = [&] {
      while (const auto parts = receiver_.receive_parts(no_wait)) {
        if (parts->empty()) continue;
        EXPECT_TRUE(has_stamps(*parts, stamp_of(parts->front()), 2));
        arrived.insert(stamp_of(parts->front()));
      }
    };
    drain();
    fill(20);
    let_go_on(victim_);
    const auto taken = victim_.link().receive_value<std::uint64_t>();
    victim_.kill();
    arrived.insert(taken);
    drain();
    EXPECT_EQ(arrived, (std::multiset<std::uint64_t>{10, 20}));
    must(pool_.reclaim());
    EXPECT_TRUE(is_whole(pool_));
  }

 private:
  bool fill(std::uint64_t first) {
    send_parts(pool_, sender_, first, 2);
    for (std::size_t count = 0; count < pool::ring_size; ++count) must(sender_.send_empty(no_wait));
    return true;
  }

  Pool pool_ = shared_pool(256 * KiB, Heap::slab);
  Sender sender_ = must(pool_.sender("jobs", {.depth = SIZE_MAX}));
  Receiver receiver_ = must(pool_.receiver("jobs", {.shared = true}));
  bool is_filled_ = fill(10);
  Child victim_{[this](Link& link) {
    Receiver receiver = must(attach_to(pool_).receiver("jobs", {.shared = true}));
    ASSERT_TRUE(is_filled_ && consent_to_tracing());
    pause_for_tracer();
    const Result<std::vector<Block>> parts = receiver.receive_parts(no_wait);
    pause_for_tracer();
    ASSERT_TRUE(has_stamps(parts.value(), stamp_of(parts.value().at(0)), 2));
    link.send_value(stamp_of(parts->front()));
  }};
  Tracer tracer_{victim_.pid()};
};

class EachStep : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* const reason = why_no_tracing()) GTEST_SKIP() << reason;
    must(configure("pool.socket=false"));  // Another thread must not meet a breakpoint.
    std::jthread{[] {}}.join();  // glibc's locks take other steps once there has been a thread.
  }

  // Of a loop it takes the first `turns`.
  template <class Scene, class... Arguments>
  static void halt_at_each(void (Scene::*then)(), int turns, const Arguments&... arguments) {
    std::vector<std::uintptr_t> trace;
    {
      Scene scene{arguments...};
      do trace.push_back(scene.tracer().next_instruction());
      while (scene.tracer().step());
    }
    std::map<std::uintptr_t, int> visits;
    for (std::size_t count = 0; count + 1 < trace.size(); ++count) {
      if (++visits[trace[count]] > turns) continue;
      SCOPED_TRACE(testing::Message() << "halted after " << count << " instructions");
      Scene scene{arguments...};
      scene.tracer().replay(trace, count);
      (scene.*then)();
      ASSERT_FALSE(HasFailure());
    }
    std::printf("%zu instructions\n", trace.size());
  }
};

TEST_F(EachStep, OfASendLeavesNothingInAnInboxThatEnds) {
  halt_at_each(&SendToAnEndingInbox::overtake_victim, 2);
}
TEST_F(EachStep, OfAReceiveFromASegmentTakesOneWholeMessage) {
  halt_at_each(&ReceiveFromASegment::overtake_victim, 2);
}

class EachChannelStep : public EachStep, public testing::WithParamInterface<Call> {};
INSTANTIATE_TEST_SUITE_P(Kill, EachChannelStep, testing::ValuesIn(calls),
                         [](const auto& each) { return each.param.name; });

TEST_P(EachChannelStep, ADeathLosesNoOtherBlock) {
  halt_at_each(&Race::kill_victim, INT_MAX, GetParam());
}
TEST_P(EachChannelStep, AStopHoldsNobodyUp) {
  halt_at_each(&Race::overtake_victim, INT_MAX, GetParam());
}

}  // namespace
}  // namespace pinyard::test
