// Tickets: two members allocate, clone, give, free and take, beside a model. A ticket is taken
// exactly if it was given and not yet taken, so no forged, stale or repeated one yields a block
// held twice.
#include "fuzz/holdings.hpp"

namespace pinyard::fuzz {
namespace {

class Exchange {
 public:
  explicit Exchange(Heap heap) {
    members_[0] = Pool::create({.size = 512 * KiB, .shared = true, .heap = heap}).value();
    members_[1] = Pool::attach(members_[0].descriptor()).value();
  }

  void step(Input& input) {
    Pool& member = input.one_of(members_);
    Hand& hand = input.one_of(hands_);
    switch (input.below(6)) {
      case 0:
        return hold(hand, member, member.allocate(block_size_from(input)).value_or(Block{}),
                    ++allocations_);
      case 1: return give(hand);
      case 2: hand = {}; return;
      case 3: return clone(hand, input.one_of(hands_));
      case 4: (void)member.trim().value(); return;
      default: return take(hand, member, forged(input));
    }
  }

  void finish() {
    for (const Given& given : given_) {
      REQUIRE(members_[0].take(given.ticket).has_value() == !given.place.empty());
    }
    hands_ = {};
    REQUIRE(members_[0].check() && members_[0].stats().used == 0);
  }

 private:
  struct Hand {
    Block block;
    Range place;
    int allocation = 0;  // the same for clones
  };
  struct Given {
    Ticket ticket;
    Range place;  // empty once it has been taken
    int allocation;
  };

  void hold(Hand& hand, const Pool& member, Block block, int allocation) {
    if (!block) return;
    const Range place = place_in(member, block);
    for (const Hand& other : hands_)
      REQUIRE(other.allocation == allocation || !other.place.overlaps(place));
    for (const Given& other : given_)
      REQUIRE(other.allocation == allocation || !other.place.overlaps(place));
    hand = {std::move(block), place, allocation};
  }

  static void clone(Hand& hand, const Hand& original) {
    if (original.block)
      hand = {original.block.clone().value(), original.place, original.allocation};
  }

  void give(Hand& hand) {
    if (hand.block)
      given_.push_back({hand.block.give().value(), std::exchange(hand.place, {}), hand.allocation});
  }

  Ticket forged(Input& input) const {
    Ticket ticket{};
    if (!given_.empty()) {
      ticket = input.one_of(given_).ticket;
      if (input.flag()) ticket.opaque[1] = input.one_of(given_).ticket.opaque[1];
    }
    for (std::size_t edits = input.below(3); edits > 0; --edits) {
      input.edit_number(std::as_writable_bytes(std::span{ticket.opaque}).subspan(input.below(16)));
    }
    return ticket;
  }

  void take(Hand& hand, Pool& member, Ticket ticket) {
    auto block = member.take(ticket);
    for (Given& given : given_) {
      if (given.place.empty() || !std::ranges::equal(given.ticket.opaque, ticket.opaque)) continue;
      REQUIRE(block && place_in(member, *block) == std::exchange(given.place, {}));
      return hold(hand, member, std::move(*block), given.allocation);
    }
    REQUIRE(failed_as(block, Errc::invalid) || failed_as(block, Errc::stale));
  }

  std::array<Pool, 2> members_;
  std::array<Hand, 8> hands_;
  std::vector<Given> given_;
  int allocations_ = 0;
};

class TicketTarget final : public Target {
 public:
  void run(Input& input) override {
    Exchange exchange{input.one_of(every_heap)};
    while (!input.empty()) exchange.step(input);
    exchange.finish();
  }

 private:
  // Its socket keeps the library's thread from starting and ending with each input.
  const Pool standing_ = Pool::create({.size = 64 * KiB, .shared = true}).value();
  const Wire opened_ = standing_.descriptor();
};

}  // namespace

std::unique_ptr<Target> ticket_target() { return std::make_unique<TicketTarget>(); }

}  // namespace pinyard::fuzz
