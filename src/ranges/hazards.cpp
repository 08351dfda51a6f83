#include "ranges/hazards.hpp"

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "base/mutex.hpp"
#include "os/fork.hpp"
#include "ranges/fence.hpp"
#include "ranges/thread_index.hpp"

namespace pinyard::ranges {
namespace {

using detail::Hazards;
using detail::Slot;

// Where releases need a real fence, an unclaimed slot names this entry, which sends each release
// through HazardList::take_claim().
constinit Entry fence_needed;

constinit Slot never_vacant{&fence_needed};
constinit Hazards no_hazards{.cursor = &never_vacant};

Entry* no_claim() noexcept { return light_fence_is_free() ? nullptr : &fence_needed; }

// Pairs with the release in Hold::vacate(): what the last holder read precedes what follows.
Entry* held_by(const Slot& slot) noexcept { return slot.held.load(std::memory_order_acquire); }

Entry* claim_in(const Slot& slot) noexcept {
  Entry* claim = slot.claim.load(std::memory_order_relaxed);
  return claim != &fence_needed ? claim : nullptr;
}

}  // namespace

struct alignas(64) Ring {
  std::array<Slot, Hazards::ring_slots> slots;
  Ring* next_spare = nullptr;
};

// What outlives every store: the rings, and the lock under which their claims change.
class SharedRings {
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
constinit os::PerProcess<SharedRings> shared_rings;
}

// A thread announces holds in one ring, and moves to another when long-lived holds crowd that.
// Each eviction and invalidation reads every slot, so the rings are few, and further holds are
// counted.
class ThreadHazards : public Hazards {
 public:
  ThreadHazards() {
    rings_.reserve(1);
    rings_.push_back(&shared_rings->take());
    cursor = ring = rings_.front()->slots.data();
    transient.claim.store(no_claim(), std::memory_order_relaxed);
  }
  ThreadHazards(const ThreadHazards&) = delete;
  ThreadHazards& operator=(const ThreadHazards&) = delete;
  ~ThreadHazards() {
    for (Ring* each : rings_) shared_rings->give_back(*each);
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
    rings_.push_back(&shared_rings->take());
    current_ = rings_.size() - 1;
    cursor = ring = rings_.back()->slots.data();
    return true;
  }

  template <class Visit>
  void for_each_slot(Visit& visit) noexcept {
    const Lock lock(mutex_);
    shed_empty_rings();
    for (Ring* each : rings_) std::ranges::for_each(each->slots, std::ref(visit));
    visit(transient);
  }

  Slot transient;  // for a hold on its way to being counted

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
      if (empty) shared_rings->give_back(*each);
      return empty;
    };
    rings_.erase(std::remove_if(rings_.begin() + 1, rings_.end(), shed), rings_.end());
  }

  std::size_t search_pause_ = 0;
  Mutex mutex_;  // after the store's
  std::vector<Ring*> rings_ PINYARD_GUARDED_BY(mutex_);
  std::size_t current_ PINYARD_GUARDED_BY(mutex_) = 0;
};

HazardList::HazardList(detail::Lookup& lookup) noexcept : lookup_(lookup) {
  lookup.hazards.fill(&no_hazards);
}
HazardList::~HazardList() = default;

Hazards* HazardList::mine() const noexcept {
  Hazards* own = lookup_.hazards[current_thread_index()];
  return own != &no_hazards ? own : nullptr;
}

Hazards* HazardList::join() noexcept {
  const std::uint32_t index = take_thread_index();
  if (index == 0 || mine() != nullptr) return mine();
  try {
    return lookup_.hazards[index] = hazards_.emplace_back(std::make_unique<ThreadHazards>()).get();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

Slot* HazardList::vacant_slot(Hazards& own) noexcept {
  const auto probe = [&](std::size_t steps) -> Slot* {
    for (; steps > 0; --steps, own.advance()) {
      if (own.cursor->is_vacant()) return own.cursor;
    }
    return nullptr;
  };
  if (Slot* slot = probe(8)) return slot;
  try {
    if (!static_cast<ThreadHazards&>(own).move_to_roomier_ring()) return nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  return probe(Hazards::ring_slots);
}

Slot& HazardList::transient(Hazards& own) noexcept {
  return static_cast<ThreadHazards&>(own).transient;
}

Entry* HazardList::take_claim(Slot& slot) noexcept {
  light_fence();
  SharedRings* keeper = shared_rings.existing();  // null in a forked child
  return keeper != nullptr && claim_in(slot) != nullptr ? keeper->take_claim(slot) : nullptr;
}

std::uint64_t HazardList::hits() const noexcept {
  std::uint64_t sum = 0;
  for (const auto& each : hazards_) sum += each->hits.load(std::memory_order_relaxed);
  return sum;
}

template <class Visit>
void HazardList::for_each_slot(Visit&& visit) noexcept {
  for (const auto& each : hazards_) each->for_each_slot(visit);
}

// A thread joins under the store's lock, so if only this one has, nobody is announcing anything.
bool HazardList::await_announcements() const noexcept {
  return hazards_.size() <= (mine() != nullptr ? 1U : 0U) || heavy_fence();
}

void HazardList::clear_held(std::uint64_t mark) noexcept {
  for_each_slot([&](const Slot& slot) {
    Entry* entry = held_by(slot);
    if (entry != nullptr && (state_of(*entry) & mark) != 0) set_state(*entry, 0, mark);
  });
}

EntryList HazardList::claim_retiring() noexcept {
  EntryList released;
  const auto drop = [&](Entry* claim) {
    if (claim != nullptr && drop_last(*claim)) released.push_back(*claim);
  };
  bool claimed = false;
  for_each_slot([&](Slot& slot) {
    Entry* entry = held_by(slot);
    if (entry != nullptr && (state_of(*entry) & detail::state_retiring) != 0) {
      drop(shared_rings->put_claim(slot, *entry));
      claimed = true;
    }
  });
  // A holder that left meanwhile, on whichever thread, may not have seen its claim. Without the
  // fence, that claim waits for the slot's next release.
  if (!claimed || !heavy_fence()) return released;
  for_each_slot([&](Slot& slot) {
    if (Entry* claim = claim_in(slot); claim != nullptr && claim != held_by(slot)) {
      drop(shared_rings->take_claim(slot));
    }
  });
  return released;
}

}  // namespace pinyard::ranges
