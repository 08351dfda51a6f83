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

constinit Hazards no_hazards{.first = {&fence_needed}};  // never vacant

Entry* no_claim() noexcept { return light_fence_is_free() ? nullptr : &fence_needed; }

// Pairs with the release in Hold::vacate(): what the last holder read precedes what follows.
Entry* held_by(const Slot& slot) noexcept { return slot.held.load(std::memory_order_acquire); }

Entry* claim_in(const Slot& slot) noexcept {
  Entry* claim = slot.claim.load(std::memory_order_relaxed);
  return claim != &fence_needed ? claim : nullptr;
}

}  // namespace

struct alignas(64) SlotBlock {
  SlotBlock() noexcept {
    for (Slot& slot : slots) slot.claim.store(no_claim(), std::memory_order_relaxed);
  }

  std::array<Slot, 32> slots;
  SlotBlock* next_unused = nullptr;
};

// What outlives every store: all that has slots, and the lock under which their claims change.
class SlotKeeper {
 public:
  SlotBlock& take_block() {
    const Lock lock(mutex_);
    return blocks_ != nullptr ? *std::exchange(blocks_, blocks_->next_unused) : *new SlotBlock;
  }
  void give_back(SlotBlock& block) noexcept {
    const Lock lock(mutex_);
    block.next_unused = std::exchange(blocks_, &block);
  }

  // They never go to another index: detail::recent_hazards may still name them.
  ThreadHazards& take_hazards(std::uint32_t index);
  void give_back(ThreadHazards& hazards) noexcept;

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
  SlotBlock* blocks_ PINYARD_GUARDED_BY(mutex_) = nullptr;
  std::array<ThreadHazards*, detail::Lookup::max_threads> hazards_ PINYARD_GUARDED_BY(mutex_){};
};

namespace {
constinit os::PerProcess<SlotKeeper> slot_keeper;
}

// A thread gets more slots as it needs them. Each eviction and invalidation reads every slot, so
// their number is bounded, and further holds are counted.
class ThreadHazards : public Hazards {
 public:
  explicit ThreadHazards(std::uint32_t index) noexcept {
    thread = index;
    first.claim.store(no_claim(), std::memory_order_relaxed);
    transient.claim.store(no_claim(), std::memory_order_relaxed);
  }

  // Makes it fit for another store.
  void clear() noexcept {
    const Lock lock(mutex_);
    for (SlotBlock* each : blocks_) slot_keeper->give_back(*each);
    blocks_ = std::vector<SlotBlock*>();
    spares = nullptr;
    search_pause_ = 0;
    hits.store(0, std::memory_order_relaxed);
  }

  // A search reads every slot, so it must find several spares, or else add some, or else pause.
  void find_spares() {
    constexpr std::size_t most_blocks = 256;
    if (search_pause_ > 0) {
      --search_pause_;
      return;
    }
    const Lock lock(mutex_);
    const std::size_t enough = 4 * blocks_.size();
    if (gather_spares() > enough) return;
    if (blocks_.size() == most_blocks) {
      search_pause_ = enough;
      return;
    }
    add_blocks(std::min(blocks_.size() / 4 + 1, most_blocks - blocks_.size()));
    gather_spares();
  }

  // After a burst of holds, so that later scans do not pay for it. Only on its own thread.
  void shed_empty_blocks() noexcept {
    constexpr std::size_t blocks_to_keep = 8;
    const Lock lock(mutex_);
    if (blocks_.size() <= blocks_to_keep) return;
    const auto shed = [&](SlotBlock* each) {
      const bool empty = std::ranges::all_of(each->slots, [](const Slot& slot) {
        return slot.is_vacant() && claim_in(slot) == nullptr;
      });
      if (empty) slot_keeper->give_back(*each);
      return empty;
    };
    const auto end = std::remove_if(blocks_.begin() + blocks_to_keep, blocks_.end(), shed);
    if (end == blocks_.end()) return;
    blocks_.erase(end, blocks_.end());
    gather_spares();
  }

  template <class Visit>
  void for_each_slot(Visit& visit) noexcept {
    const Lock lock(mutex_);
    for (SlotBlock* each : blocks_) std::ranges::for_each(each->slots, std::ref(visit));
    visit(first);
    visit(transient);
  }

  Slot transient;  // for a hold on its way to being counted
  ThreadHazards* next_unused = nullptr;

 private:
  void add_blocks(std::size_t count) PINYARD_REQUIRES(mutex_) {
    blocks_.reserve(blocks_.size() + count);
    for (; count > 0; --count) {
      for (Slot& slot : blocks_.emplace_back(&slot_keeper->take_block())->slots) slot.home = this;
    }
  }

  // The oldest blocks come first in the list, so that the newest empty out after a burst.
  std::size_t gather_spares() noexcept PINYARD_REQUIRES(mutex_) {
    std::size_t count = 0;
    spares = nullptr;
    for (auto each = blocks_.rbegin(); each != blocks_.rend(); ++each) {
      for (Slot& slot : (*each)->slots) {
        if (!slot.is_vacant()) continue;
        add_spare(slot);
        ++count;
      }
    }
    return count;
  }

  std::size_t search_pause_ = 0;
  Mutex mutex_;  // after the store's
  std::vector<SlotBlock*> blocks_ PINYARD_GUARDED_BY(mutex_);
};

ThreadHazards& SlotKeeper::take_hazards(std::uint32_t index) {
  const Lock lock(mutex_);
  ThreadHazards*& first = hazards_[index];
  return first != nullptr ? *std::exchange(first, first->next_unused) : *new ThreadHazards(index);
}

void SlotKeeper::give_back(ThreadHazards& hazards) noexcept {
  const Lock lock(mutex_);
  hazards.next_unused = std::exchange(hazards_[hazards.thread], &hazards);
}

HazardList::HazardList(detail::Lookup& lookup) noexcept : lookup_(lookup) {
  for (auto& each : lookup.hazards) each.store(&no_hazards, std::memory_order_relaxed);
}

HazardList::~HazardList() {
  for (ThreadHazards* each : hazards_) {
    each->clear();
    slot_keeper->give_back(*each);
  }
}

Hazards* HazardList::mine() const noexcept {
  Hazards* own = lookup_.hazards[current_thread_index()].load(std::memory_order_relaxed);
  return own != &no_hazards ? own : nullptr;
}

Hazards* HazardList::join() noexcept {
  const std::uint32_t index = take_thread_index();
  if (index == 0 || !offered_ || mine() != nullptr) return mine();
  try {
    hazards_.reserve(hazards_.size() + 1);
    hazards_.push_back(&slot_keeper->take_hazards(index));
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  lookup_.hazards[index].store(hazards_.back(), std::memory_order_relaxed);
  return hazards_.back();
}

// Relaxed, since each thread reads only its own, which it or an earlier owner of its index made.
void HazardList::offer_slots(bool offered) noexcept {
  offered_ = offered;
  for (ThreadHazards* each : hazards_) {
    lookup_.hazards[each->thread].store(offered ? each : &no_hazards, std::memory_order_relaxed);
  }
}

Slot* HazardList::vacant_slot(Hazards& own) noexcept {
  if (own.first.is_vacant()) return &own.first;
  try {
    if (own.spares == nullptr) static_cast<ThreadHazards&>(own).find_spares();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  return own.spares != nullptr ? own.take_spare() : nullptr;
}

Slot& HazardList::transient(Hazards& own) noexcept {
  return static_cast<ThreadHazards&>(own).transient;
}

Entry* HazardList::take_claim(Slot& slot) noexcept {
  light_fence();
  SlotKeeper* keeper = slot_keeper.existing();  // null in a forked child
  return keeper != nullptr && claim_in(slot) != nullptr ? keeper->take_claim(slot) : nullptr;
}

std::uint64_t HazardList::hits() const noexcept {
  std::uint64_t sum = 0;
  for (ThreadHazards* each : hazards_) sum += each->hits.load(std::memory_order_relaxed);
  return sum;
}

template <class Visit>
void HazardList::for_each_slot(Visit&& visit) noexcept {
  if (Hazards* own = mine()) static_cast<ThreadHazards*>(own)->shed_empty_blocks();
  for (ThreadHazards* each : hazards_) each->for_each_slot(visit);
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

void HazardList::claim_retiring(EntryList& released) noexcept {
  const auto drop = [&](Entry* claim) {
    if (claim != nullptr && drop_last(*claim)) released.push_back(*claim);
  };
  bool claimed = false;
  for_each_slot([&](Slot& slot) {
    Entry* entry = held_by(slot);
    if (entry != nullptr && (state_of(*entry) & detail::state_retiring) != 0) {
      drop(slot_keeper->put_claim(slot, *entry));
      claimed = true;
    }
  });
  // A holder that left meanwhile, on whichever thread, may not have seen its claim. Without the
  // fence, that claim waits for the slot's next release.
  if (!claimed || !heavy_fence()) return;
  for_each_slot([&](Slot& slot) {
    if (Entry* claim = claim_in(slot); claim != nullptr && claim != held_by(slot)) {
      drop(slot_keeper->take_claim(slot));
    }
  });
}

}  // namespace pinyard::ranges
