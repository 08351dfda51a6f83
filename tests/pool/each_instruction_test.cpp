// Single-steps a member through an operation, then kills a fresh member at each instruction of that
// trace that changes any byte of the pool's file, and checks the pool. A kill at another would
// leave the very same bytes, so of those it takes only a sample.
#include <csignal>
#include <map>

#include <pinyard/process.hpp>

#include "pool/fixtures.hpp"
#include "pool/member/pool_lock.hpp"
#include "pool/tracer.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t sampled_every = 64;
constexpr std::size_t slab_block = 4 * KiB;  // eight to a slab
constexpr std::uint64_t survivors_stamp = 100;

// What the survivor finds.
struct Outcome {
  std::vector<std::uint64_t> from_victim;
  std::vector<std::uint64_t> to_victim = {1, 2};
  bool ticket_is_valid = true;
  std::size_t empty_messages = 0;

  bool operator==(const Outcome&) const = default;
};

struct Victim {
  Pool pool;
  Ticket ticket;
  Sender sender = must(pool.sender("from victim", {.depth = 1025}));
  Receiver receiver = must(pool.receiver("to victim"));
  Block small = stamped(pool, 7, slab_block);
  Block large = must(pool.allocate(40 * KiB, 8 * KiB));  // a span of its own
  std::array<Block, 15> others = {};
  std::vector<Block> parts = {};
  Receiver inbox = {};
};

struct Operation {
  const char* name;
  void (*run)(Victim&);
  Outcome once_done = {};
  void (*prepare)(Victim&) = [](Victim&) {};
  Outcome before = {};
};

void PrintTo(const Operation& operation, std::ostream* out) { *out << operation.name; }

void fill_two_slabs(Victim& victim) {
  for (Block& block : victim.others) block = must(victim.pool.allocate(slab_block));
}

// Another member dies with blocks of each kind, and with the lock.
void leave_a_dead_member(Victim& victim) {
  Child{[&](Link&) {
    Pool own = attach_to(victim.pool);
    Sender sender = must(own.sender("from victim"));
    send_stamped(own, sender, 9, slab_block);
    const Block held = must(own.allocate(slab_block));
    must(own.allocate(40 * KiB, 8 * KiB)).release();
    must(must(own.allocate(slab_block)).give());
    pool::PoolLock lock{core_of(own).membership()};
    must(lock.acquire());
    ::raise(SIGKILL);
  }}.wait();
}

// The one in the middle is a reference.
std::vector<Block> three_parts(Pool& pool) {
  std::vector<Block> parts;
  for (const int number : {4, 5, 6}) parts.push_back(stamped(pool, number, slab_block));
  parts[1] = must(parts[1].clone());
  return parts;
}

void make_parts(Victim& victim) { victim.parts = three_parts(victim.pool); }

void send_three_parts(Pool& pool, std::string_view channel) {
  std::vector<Block> parts = three_parts(pool);
  must(must(pool.sender(channel)).send(parts, no_wait));
}

void queue_only_parts(Victim& victim) {
  while (victim.receiver.receive(no_wait)) {
  }
  send_three_parts(victim.pool, "to victim");
}

void fill_the_ring(Victim& victim) {
  for (std::size_t count = 0; count < pool::ring_size; ++count)
    must(victim.sender.send_empty(no_wait));
}

void make_parts_for_a_full_channel(Victim& victim) {
  make_parts(victim);
  victim.sender = must(victim.pool.sender("to victim", {.depth = 2}));
}

void fill_an_inbox(Victim& victim) {
  victim.inbox = must(victim.pool.inbox());
  send_three_parts(victim.pool, victim.inbox.name());
}

void leave_a_dead_members_inbox(Victim& victim) {
  Child{[&](Link&) {
    Pool own = attach_to(victim.pool);
    const Receiver inbox = must(own.inbox());
    send_three_parts(own, inbox.name());
    send_three_parts(own, "from victim");
    ::raise(SIGKILL);
  }}.wait();
}

const std::array operations{
    Operation{"allocate", [](Victim& v) { v.others[0] = must(v.pool.allocate(slab_block)); }},
    Operation{"allocate_a_new_slab",
              [](Victim& v) { must(v.pool.allocate(slab_block)).release(); },
              {},
              fill_two_slabs},
    Operation{"allocate_a_span",
              [](Victim& v) { v.others[0] = must(v.pool.allocate(20 * KiB, 64 * KiB)); }},
    Operation{"free", [](Victim& v) { v.small.reset(); }},
    Operation{"free_a_span", [](Victim& v) { v.large.reset(); }},
    Operation{"resize", [](Victim& v) { must(v.large.resize(90 * KiB)); }},
    Operation{
        "send", [](Victim& v) { must(v.sender.send(v.small, no_wait)); }, {.from_victim = {7}}},
    Operation{"receive", [](Victim& v) { must(v.receiver.receive(no_wait)); }, {.to_victim = {2}}},
    Operation{"give", [](Victim& v) { must(v.small.give()); }},
    Operation{"take", [](Victim& v) { must(v.pool.take(v.ticket)); }, {.ticket_is_valid = false}},
    Operation{"adopt", [](Victim& v) { must(v.pool.adopt(v.small.release().address())); }},
    Operation{"reclaim",
              [](Victim& v) { must(v.pool.reclaim({.tickets = true})); },
              {.from_victim = {9}},
              leave_a_dead_member},
    Operation{"send_parts",
              [](Victim& v) { must(v.sender.send(v.parts, no_wait)); },
              {.from_victim = {4, 5, 6}},
              make_parts},
    Operation{"send_parts_in_vain",
              [](Victim& v) { std::ignore = v.sender.send(v.parts, no_wait); },
              {},
              make_parts_for_a_full_channel},
    Operation{"receive_parts",
              [](Victim& v) { v.parts = must(v.receiver.receive_parts(no_wait)); },
              {.to_victim = {}},
              queue_only_parts,
              {.to_victim = {4, 5, 6}}},
    Operation{"send_beyond_the_ring",
              [](Victim& v) { must(v.sender.send(v.small, no_wait)); },
              {.from_victim = {7}, .empty_messages = pool::ring_size},
              fill_the_ring,
              {.empty_messages = pool::ring_size}},
    Operation{"make_an_inbox", [](Victim& v) { v.inbox = must(v.pool.inbox()); }},
    Operation{"end_an_inbox", [](Victim& v) { v.inbox.reset(); }, {}, fill_an_inbox},
    Operation{"reclaim_an_inbox",
              [](Victim& v) { must(v.pool.reclaim()); },
              {.from_victim = {4, 5, 6}},
              leave_a_dead_members_inbox},
};

// The survivor's side of one round.
class Scene {
 public:
  explicit Scene(const Operation& operation)
      : victim_{[&](Link&) {
          Victim victim{attach_to(pool_), ticket_};
          operation.prepare(victim);
          ASSERT_TRUE(consent_to_tracing());
          pause_for_tracer();
          operation.run(victim);
          pause_for_tracer();
        }} {}

  Tracer& tracer() { return tracer_; }

  std::span<const std::byte> file() {
    const pool::Metadata& metadata = core_of(pool_).metadata();
    return {metadata.base(), metadata.geometry().file_size()};
  }

  Outcome kill_and_check() {
    victim_.kill();
    must(pool_.check());
    must(pool_.reclaim());
    must(pool_.check());
    // Whatever was freed by mistake is now handed out a second time, and overwritten.
    while (auto block = pool_.allocate(slab_block)) keep(std::move(*block), survivors_stamp);

    Outcome outcome{drain("from victim"), drain("to victim"), false, empty_messages_};
    if (auto taken = pool_.take(ticket_)) {
      outcome.ticket_is_valid = true;
      keep(std::move(*taken), 3, true);
    }
    must(pool_.reclaim({.tickets = true}));
    EXPECT_EQ(pool_.stats().used, kept_.size() * slab_block);
    EXPECT_EQ(pool_.stats().members, 1U);
    for (const auto& [address, kept] : kept_) EXPECT_EQ(stamp_of(kept.first), kept.second);
    kept_.clear();
    EXPECT_TRUE(is_whole(pool_));
    std::vector<Receiver> inboxes;
    while (auto inbox = pool_.inbox()) inboxes.push_back(std::move(*inbox));
    EXPECT_EQ(inboxes.size(), core_of(pool_).metadata().geometry().channels);
    return outcome;
  }

 private:
  void keep(Block block, std::uint64_t number, bool is_stamped = false) {
    if (!is_stamped) stamp(block, number);
    const std::uintptr_t address = block.buffer().address();
    EXPECT_TRUE(kept_.try_emplace(address, std::move(block), number).second) << "held twice";
  }

  std::vector<std::uint64_t> drain(std::string_view channel) {
    std::vector<std::uint64_t> numbers;
    Receiver receiver = must(pool_.receiver(channel, {.senders = 1}));
    for (;;) {
      auto parts = receiver.receive_parts(no_wait);
      if (!parts) {
        EXPECT_FAILS(parts, Errc::gone);
        return numbers;
      }
      empty_messages_ += parts->empty() ? 1 : 0;
      for (Block& part : *parts) {
        numbers.push_back(stamp_of(part));
        keep(std::move(part), numbers.back(), true);
      }
    }
  }

  Ticket set_the_stage() {
    keep(must(pool_.allocate(slab_block)), survivors_stamp);
    Sender sender = must(pool_.sender("to victim"));
    for (const int number : {1, 2}) send_stamped(pool_, sender, number, slab_block);
    return must(stamped(pool_, 3, slab_block).give());
  }

  Pool pool_ = shared_pool(320 * KiB, Heap::slab);
  std::map<std::uintptr_t, std::pair<Block, std::uint64_t>> kept_;
  std::size_t empty_messages_ = 0;
  Ticket ticket_ = set_the_stage();
  Child victim_;
  Tracer tracer_{victim_.pid()};
};

struct Trace {
  std::vector<std::uintptr_t> instructions;
  std::vector<std::size_t> stops;  // the numbers of instructions after which to kill
};

Trace record(const Operation& operation) {
  Scene scene{operation};
  const std::span<const std::byte> file = scene.file();
  std::vector<std::byte> seen(file.size());
  Trace trace;
  do {
    const bool written = std::memcmp(file.data(), seen.data(), file.size()) != 0;
    if (written) std::memcpy(seen.data(), file.data(), file.size());
    const std::size_t count = trace.instructions.size();
    if (written || count % sampled_every == 0) trace.stops.push_back(count);
    trace.instructions.push_back(scene.tracer().next_instruction());
  } while (scene.tracer().step());
  // The last step only delivers the signal of the pause.
  std::erase(trace.stops, trace.instructions.size() - 1);
  return trace;
}

// About one child in several thousand takes another path than the recorded one.
Outcome kill_after(const Operation& operation, const Trace& trace, std::size_t count) {
  for (int attempts_left = 4;; --attempts_left) {
    Scene scene{operation};
    try {
      scene.tracer().replay(trace.instructions, count);
      return scene.kill_and_check();
    } catch (const LeftTrace&) {
      if (attempts_left == 0) throw;
    }
  }
}

class EachInstruction : public testing::TestWithParam<Operation> {};
INSTANTIATE_TEST_SUITE_P(Kill, EachInstruction, testing::ValuesIn(operations),
                         [](const auto& each) { return each.param.name; });

TEST_P(EachInstruction, LosesNothing) {
  if (const char* const reason = why_no_tracing()) GTEST_SKIP() << reason;
  must(configure("pool.socket=false"));  // Another thread must not meet a breakpoint.

  const Trace trace = record(GetParam());
  std::vector<Outcome> outcomes;
  for (const std::size_t stop : trace.stops) {
    SCOPED_TRACE(testing::Message() << "killed after " << stop << " instructions");
    const Outcome outcome = kill_after(GetParam(), trace, stop);
    ASSERT_FALSE(HasFailure());
    if (outcomes.empty() || outcome != outcomes.back()) outcomes.push_back(outcome);
  }
  // There is one commit: before it nothing has happened, and after it everything.
  EXPECT_LE(outcomes.size(), 2U);
  EXPECT_TRUE(outcomes.size() == 1 || outcomes.front() == GetParam().before);
  EXPECT_TRUE(outcomes.back() == GetParam().once_done);
  std::printf("%zu kills in %zu instructions\n", trace.stops.size(), trace.instructions.size());
}

}  // namespace
}  // namespace pinyard::test
