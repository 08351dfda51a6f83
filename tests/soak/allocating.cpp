// Blocks that are allocated, cloned, resized, handed over and sent to other members.
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "soak/activity.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

// A block holds a seed and its pattern, so any member can check it.
void seal(const Block& block, std::uint64_t seed) {
  const auto bytes = block.buffer().writable_bytes();
  std::memcpy(bytes.data(), &seed, sizeof seed);
  fill_pattern(bytes.subspan(sizeof seed), seed);
}

std::uint64_t check_seal(const Block& block, std::size_t limit = SIZE_MAX) {
  const auto bytes = block.buffer().bytes().first(std::min(limit, block.buffer().size()));
  std::uint64_t seed = 0;
  std::memcpy(&seed, bytes.data(), sizeof seed);
  require(has_pattern(bytes.subspan(sizeof seed), seed), "a block has the wrong bytes");
  return seed;
}

class Allocating final : public Activity {
 public:
  explicit Allocating(const Process& process) : process_{process} {
    for (unsigned to = 0; to < rank_count; ++to) senders_[to] = pool_.sender(channel(to)).value();
  }

  void step(Random& random) override {
    for (int turn = 0; turn < 8; ++turn) {
      Held& held = held_[random() % held_.size()];
      if (!held.block) {
        obtain(held, random);
      } else {
        require(check_seal(held.block) == held.seed, "a block was handed out twice");
        dispose(held, random);
      }
    }
    if (random() % 16 == 0) pool_.reclaim().value();
    if (random() % 74 == 0) {
      pool_.trim().value();
      process_.tally.add(Count::trims);
    }
  }

  void rest() override {
    held_ = {};
    drain(receiver_);
    drain(from_jobs_);
    for (unsigned dead = 1; dead < rank_count; ++dead) {
      Receiver theirs = pool_.receiver(channel(dead)).value();
      drain(theirs);
    }
  }

 private:
  struct Held {
    Block block;
    std::uint64_t seed = 0;
  };

  static std::string channel(unsigned rank) { return concat("blocks-", rank); }
  static std::size_t any_size(Random& random) {
    return size_below(random() % 64 == 0 ? 2 * MiB : 32 * KiB, random);
  }

  static void drain(Receiver& receiver) {
    while (const auto block = receiver.receive({})) check_seal(*block);
  }

  void obtain(Held& held, Random& random) {
    Receiver& receiver = random() % 4 == 0 ? from_jobs_ : receiver_;
    if (auto sent = receiver.receive({}); worked(sent, {Errc::timed_out})) {
      held.seed = check_seal(*sent);
      held.block = std::move(*sent);
      process_.tally.add(Count::deliveries);
    } else if (auto fresh = pool_.allocate(any_size(random)); worked(fresh, {Errc::exhausted})) {
      held = {std::move(*fresh), random()};
      seal(held.block, held.seed);
      process_.tally.add(Count::allocations);
    }
  }

  void dispose(Held& held, Random& random) {
    Block& block = held.block;
    if (random() % 4 == 0) return to_jobs_.send(block, {}).value();
    const std::size_t size = block.buffer().size();
    switch (random() % 6) {
      case 0: block = pool_.take(block.give().value()).value(); return;
      case 1: block = pool_.adopt(block.release().address()).value(); return;
      case 2: worked(senders_[random() % rank_count].send(block, {}), {Errc::timed_out}); return;
      case 3:
        if (!worked(block.resize(any_size(random)), {Errc::exhausted, Errc::busy})) return;
        return seal(block, check_seal(block, size));
      case 4: {
        Block clone = block.clone().value();
        process_.tally.add(Count::clones);
        worked(senders_[random() % rank_count].send(clone, {}), {Errc::timed_out});
        return;
      }
      default: block.reset();
    }
  }

  Process process_;
  Pool& pool_ = process_.pool;
  Receiver receiver_ = pool_.receiver(channel(process_.rank)).value();
  std::array<Sender, rank_count> senders_;
  Sender to_jobs_ = pool_.sender("jobs", {4, WhenFull::drop_oldest}).value();
  Receiver from_jobs_ = pool_.receiver("jobs", {.shared = true}).value();
  std::array<Held, 32> held_;
};

}  // namespace

std::unique_ptr<Activity> make_allocating(const Process& process) {
  return std::make_unique<Allocating>(process);
}

}  // namespace pinyard::test
