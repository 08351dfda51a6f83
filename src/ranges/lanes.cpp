#include "ranges/lanes.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "base/mutex.hpp"
#include "os/fork.hpp"
#include "ranges/fence.hpp"
#include "ranges/seat.hpp"

namespace pinyard::ranges {
namespace {

using detail::Lane;
using detail::Slot;

// Where releases need a real fence, an unclaimed slot names this entry, which sends each release
// through Lanes::take_claim().
constinit Entry fence_needed;

constinit Slot never_vacant{&fence_needed};
constinit Lane no_lane{.cursor = &never_vacant};

Entry* no_claim() noexcept { return light_fence_is_free() ? nullptr : &fence_needed; }

// Pairs with the release in Hold::vacate(): what the last holder read precedes what follows.
Entry* held_by(const Slot& slot) noexcept { return slot.held.load(std::memory_order_acquire); }

Entry* claim_in(const Slot& slot) noexcept {
  Entry* claim = slot.claim.load(std::memory_order_relaxed);
  return claim != &fence_needed ? claim : nullptr;
}

}  // namespace

struct alignas(64) Ring {
  std::array<Slot, Lane::ring_slots> slots;
  Ring* next_spare = nullptr;
};

// What outlives every store: the rings, and the lock under which their claims change.
class RingKeeper {
 public:
  Ring& take() {
    const Lock lock(mutex_);
    if (spare_ != nullptr) return *std::exchange(spare_, spare_->next_spare);
    auto* ring = new Ring;
    for (Slot& slot : ring->slots) slot.claim.store(no_claim(), std::memory_order_relaxed);
    return *ring;
  }

  void give_back(Ring& ring) noexcept {
    const Lock lock(mutex_);
    ring.next_spare = std::exchange(spare_, &ring);
  }

  // Returns the claim that an earlier holder of the slot has not yet taken, if any.
  Entry* put_claim(Slot& slot, Entry& entry) noexcept {
    const Lock lock(mutex_);
    entry.references.fetch_add(1, std::memory_order_relaxed);
    Entry* earlier = claim_in(slot);
    slot.claim.store(&entry, std::memory_order_relaxed);
    return earlier;
  }

  // A release may get here late, when the slot serves a new hold, whose claim must stay.
  Entry* take_claim(Slot& slot) noexcept {
    const Lock lock(mutex_);
    Entry* claim = claim_in(slot);
    if (claim == nullptr || claim == held_by(slot)) return nullptr;
    slot.claim.store(no_claim(), std::memory_order_relaxed);
    return claim;
  }

 private:
  Mutex mutex_;  // the last in the lock order
  Ring* spare_ PINYARD_GUARDED_BY(mutex_) = nullptr;
};

namespace {
constinit os::PerProcess<RingKeeper> ring_keeper;
}

// A thread announces holds in one ring, and moves to another when long-lived holds crowd that.
// Each eviction and invalidation reads every slot, so the rings are few, and further holds are
// counted.
class ThreadLane : public Lane {
 public:
  ThreadLane() {
    rings_.reserve(1);
    rings_.push_back(&ring_keeper->take());
    cursor = ring = rings_.front()->slots.data();
    passage.claim.store(no_claim(), std::memory_order_relaxed);
  }
  ThreadLane(const ThreadLane&) = delete;
  ThreadLane& operator=(const ThreadLane&) = delete;
  ~ThreadLane() {
    for (Ring* each : rings_) ring_keeper->give_back(*each);
  }

  bool move_to_roomier_ring() {
    constexpr std::size_t rings_to_try = 4;
    constexpr std::size_t most_rings = 64;
    if (search_pause_ > 0) {
      --search_pause_;
      return false;
    }
    const Lock lock(mutex_);
    for (std::size_t i = 1; i < std::min(rings_.size(), rings_to_try + 1); ++i) {
      current_ = (current_ + 1) % rings_.size();
      cursor = ring = rings_[current_]->slots.data();
      if (std::ranges::count_if(rings_[current_]->slots, &Slot::is_vacant) > int{ring_slots / 2})
        return true;
    }
    if (rings_.size() == most_rings) {
      search_pause_ = ring_slots;
      return false;
    }
    if (rings_.size() == rings_.capacity()) rings_.reserve(2 * rings_.size());
    rings_.push_back(&ring_keeper->take());
    current_ = rings_.size() - 1;
    cursor = ring = rings_.back()->slots.data();
    return true;
  }

  template <class Visit>
  void for_each_slot(Visit& visit) noexcept {
    const Lock lock(mutex_);
    shed_empty_rings();
    for (Ring* each : rings_) std::ranges::for_each(each->slots, std::ref(visit));
    visit(passage);
  }

  Slot passage;  // for a hold on its way to being counted

 private:
  // After a burst of holds, so that later scans do not pay for it.
  void shed_empty_rings() noexcept PINYARD_REQUIRES(mutex_) {
    constexpr std::size_t rings_to_keep = 8;
    if (rings_.size() <= rings_to_keep) return;
    std::swap(rings_.front(), rings_[std::exchange(current_, 0)]);
    const auto shed = [](Ring* each) {
      const bool empty = std::ranges::all_of(each->slots, [](const Slot& slot) {
        return slot.is_vacant() && claim_in(slot) == nullptr;
      });
      if (empty) ring_keeper->give_back(*each);
      return empty;
    };
    rings_.erase(std::remove_if(rings_.begin() + 1, rings_.end(), shed), rings_.end());
  }

  std::size_t search_pause_ = 0;
  Mutex mutex_;  // after the store's
  std::vector<Ring*> rings_ PINYARD_GUARDED_BY(mutex_);
  std::size_t current_ PINYARD_GUARDED_BY(mutex_) = 0;
};

Lanes::Lanes(detail::Lookup& lookup) noexcept : lookup_(lookup) {
  lookup.lanes.fill(&no_lane);
  // Decided now: once a process has threads it takes milliseconds, which a first hit should not.
  light_fence_is_free();
}
Lanes::~Lanes() = default;

Lane* Lanes::mine() const noexcept {
  Lane* lane = lookup_.lanes[current_seat()];
  return lane != &no_lane ? lane : nullptr;
}

Lane* Lanes::join() noexcept {
  const std::uint32_t seat = take_seat();
  if (seat == 0 || mine() != nullptr) return mine();
  try {
    return lookup_.lanes[seat] = lanes_.emplace_back(std::make_unique<ThreadLane>()).get();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

Slot* Lanes::vacant_slot(Lane& lane) noexcept {
  const auto probe = [&](std::size_t steps) -> Slot* {
    for (; steps > 0; --steps, lane.advance()) {
      if (lane.cursor->is_vacant()) return lane.cursor;
    }
    return nullptr;
  };
  if (Slot* slot = probe(8)) return slot;
  try {
    if (!static_cast<ThreadLane&>(lane).move_to_roomier_ring()) return nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  return probe(Lane::ring_slots);
}

Slot& Lanes::passage(Lane& lane) noexcept { return static_cast<ThreadLane&>(lane).passage; }

Entry* Lanes::take_claim(Slot& slot) noexcept {
  light_fence();
  RingKeeper* keeper = ring_keeper.existing();  // null in a forked child
  return keeper != nullptr && claim_in(slot) != nullptr ? keeper->take_claim(slot) : nullptr;
}

std::uint64_t Lanes::hits() const noexcept {
  std::uint64_t sum = 0;
  for (const auto& lane : lanes_) sum += lane->hits.load(std::memory_order_relaxed);
  return sum;
}

template <class Visit>
void Lanes::for_each_slot(Visit&& visit) noexcept {
  for (const auto& lane : lanes_) lane->for_each_slot(visit);
}

// A thread joins under the store's lock, so if only this one has, nobody is announcing anything.
bool Lanes::await_announcements() const noexcept {
  return lanes_.size() <= (mine() != nullptr ? 1U : 0U) || heavy_fence();
}

void Lanes::clear_held(std::uint64_t mark) noexcept {
  for_each_slot([&](const Slot& slot) {
    Entry* entry = held_by(slot);
    if (entry != nullptr && (state_of(*entry) & mark) != 0) set_state(*entry, 0, mark);
  });
}

EntryList Lanes::claim_retiring() noexcept {
  EntryList released;
  const auto drop = [&](Entry* claim) {
    if (claim != nullptr && drop_last(*claim)) released.push_back(*claim);
  };
  bool claimed = false;
  for_each_slot([&](Slot& slot) {
    Entry* entry = held_by(slot);
    if (entry != nullptr && (state_of(*entry) & detail::state_retiring) != 0) {
      drop(ring_keeper->put_claim(slot, *entry));
      claimed = true;
    }
  });
  // A holder that left meanwhile, on whichever thread, may not have seen its claim. Without the
  // fence, that claim waits for the slot's next release.
  if (!claimed || !heavy_fence()) return released;
  for_each_slot([&](Slot& slot) {
    if (Entry* claim = claim_in(slot); claim != nullptr && claim != held_by(slot)) {
      drop(ring_keeper->take_claim(slot));
    }
  });
  return released;
}

}  // namespace pinyard::ranges
