// Halts a member at each instruction of a call that races with other takers. It is either killed
// there, or left stopped while the others take the ring once round, and then let go on.
#include <poll.h>
#include <sys/ptrace.h>

#include <set>
#include <thread>

#include <pinyard/process.hpp>

#include "os/socket.hpp"
#include "pool/fixtures.hpp"
#include "pool/tracer.hpp"

namespace pinyard::test {
namespace {

// Messages are known by their stamps.
constexpr std::uint64_t empty_stamp = 0;
constexpr std::uint64_t victims_stamp = 7;
constexpr std::uint64_t nothing_taken = UINT64_MAX;

std::uint64_t name_of(const Block& block) { return block ? stamp_of(block) : empty_stamp; }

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

  Tracer& tracer() { return *tracer_; }

  void kill_victim() {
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
    must(pool_.check());
    drain();
    for (std::uint64_t number = 100; number < 1200; ++number) {
      if (sender_.backlog() == 2) account_for(name_of(must(receiver_.receive(no_wait))));
      send(number);
    }
    ASSERT_EQ(::ptrace(PTRACE_CONT, victim_.pid(), 0, 0), 0);
    const Tracer at_its_end{victim_.pid()};
    ASSERT_EQ(::ptrace(PTRACE_DETACH, victim_.pid(), 0, 0), 0);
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

class EachChannelStep : public testing::TestWithParam<Call> {
 protected:
  void SetUp() override {
    if (const char* const reason = why_no_tracing()) GTEST_SKIP() << reason;
    must(configure("pool.socket=false"));  // Another thread must not meet a breakpoint.
    std::jthread{[] {}}.join();  // glibc's locks take other steps once there has been a thread.
  }

  static void halt_at_each(void (Race::*then)()) {
    std::vector<std::uintptr_t> trace;
    {
      Race race{GetParam()};
      do trace.push_back(race.tracer().next_instruction());
      while (race.tracer().step());
      must(checkpoint(Checkpoint::resume));
    }
    for (std::size_t count = 0; count + 1 < trace.size(); ++count) {
      SCOPED_TRACE(testing::Message() << "halted after " << count << " instructions");
      Race race{GetParam()};
      race.tracer().replay(trace, count);
      must(checkpoint(Checkpoint::resume));
      (race.*then)();
      ASSERT_FALSE(HasFailure());
    }
    std::printf("%zu instructions\n", trace.size());
  }
};
INSTANTIATE_TEST_SUITE_P(Kill, EachChannelStep, testing::ValuesIn(calls),
                         [](const auto& each) { return each.param.name; });

TEST_P(EachChannelStep, ADeathLosesNoOtherBlock) { halt_at_each(&Race::kill_victim); }
TEST_P(EachChannelStep, AStopHoldsNobodyUp) { halt_at_each(&Race::overtake_victim); }

}  // namespace
}  // namespace pinyard::test
