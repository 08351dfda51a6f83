// What a hit reads: the first layer of a store's index and the calling thread's hazard slots.
// Not part of the interface.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include <pinyard/detail/hold.hpp>

namespace pinyard::detail {

// A radix table from 4 KiB granules to entries. No cell is null and every path has the same length,
// so a lookup has no branch. Addresses wrap round the root, and nodes are reused under a reader's
// feet: the answer is only a candidate, to be checked against the entry itself.
struct RadixRoot {
  using Cell = std::atomic<void*>;  // the cells of the node below; in a leaf, an entry

  static constexpr unsigned granule_bits = 12;
  static constexpr unsigned node_bits = 6;
  static constexpr unsigned root_shift = granule_bits + 3 * node_bits;
  static constexpr std::size_t node_cells = std::size_t{1} << node_bits;
  static constexpr std::size_t root_cells = 1024;

  std::array<Cell, root_cells> cells{};

  // Each load pairs with a release in Layer::fill(): a node or an entry is built before it is seen.
  [[nodiscard, gnu::always_inline]] Entry& candidate(std::uintptr_t address) const noexcept {
    const auto below = [](void* node, std::uintptr_t index) {
      return static_cast<const Cell*>(node)[index % node_cells].load(std::memory_order_acquire);
    };
    void* next = cells[(address >> root_shift) % root_cells].load(std::memory_order_acquire);
    next = below(next, address >> (granule_bits + 2 * node_bits));
    next = below(next, address >> (granule_bits + node_bits));
    return *static_cast<Entry*>(below(next, address >> granule_bits));
  }
};

struct Lookup {
  static constexpr std::size_t max_threads = 1024;

  RadixRoot root;
  std::array<std::atomic<Hazards*>, max_threads> hazards{};  // by thread_index

  // Plain loads and stores only. Empty means "ask the slow path", not "absent".
  [[nodiscard, gnu::always_inline]] Hold try_hit(std::uintptr_t address, std::size_t size,
                                                 Match match) noexcept {
    Entry* entry = &root.candidate(address);
    Hazards& own = *hazards[thread_index].load(std::memory_order_relaxed);
    Slot* slot = &own.first;
    if (!slot->is_vacant()) {
      if (own.spares == nullptr) [[unlikely]] {
        return {};
      }
      slot = own.take_spare();
    }
    slot->held.store(entry, std::memory_order_release);
    // Pairs with the heavy fence in HazardList: either the store sees this slot, or this thread
    // sees that the entry is no longer live.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!serves(*entry, address, size, match)) [[unlikely]] {
      Hold::vacate(*slot);
      return {};
    }
    count_hit(own, *entry);
    if (entry == nullptr || slot == nullptr) __builtin_unreachable();  // spares the caller's tests
    return {entry, slot};
  }

  [[gnu::always_inline]] static bool serves(const Entry& entry, std::uintptr_t address,
                                            std::size_t size, Match match) noexcept {
    // Pairs with the release in set_state(): the range and the payload are visible.
    const std::uint64_t state = entry.state.load(std::memory_order_acquire);
    if (!Match{match.mask | state_live, match.want | state_live}.accepts(state)) [[unlikely]] {
      return false;
    }
    return entry.covers(address, size);
  }

  [[gnu::always_inline]] static void count_hit(Hazards& own, Entry& entry) noexcept {
    own.hits.store(own.hits.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    if (!entry.used.load(std::memory_order_relaxed)) [[unlikely]] {
      entry.used.store(true, std::memory_order_relaxed);
    }
  }
};

}  // namespace pinyard::detail
