// What a hit reads: the first layer of a store's index and the calling thread's hazard slots.
// Not part of the interface.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include <pinyard/detail/export.hpp>
#include <pinyard/detail/hold.hpp>

namespace pinyard::inline v1::detail {

// A radix table from 4 KiB granules to entries. A cell of any level may name an entry, so a large
// entry takes few cells. Addresses wrap round the root, and nodes are reused under a reader's feet:
// the answer is only a candidate, to be checked against the entry itself.
struct RadixRoot {
  using Cell = std::atomic<std::uintptr_t>;

  static constexpr unsigned granule_bits = 12;
  static constexpr unsigned node_bits = 6;
  static constexpr unsigned root_shift = granule_bits + 3 * node_bits;
  static constexpr std::size_t node_cells = std::size_t{1} << node_bits;
  static constexpr std::size_t root_cells = 1024;
  static constexpr std::uintptr_t node_tag = 1;
  static constexpr std::uintptr_t entry_tag = 2;

  std::array<Cell, root_cells> cells{};

  // Each load pairs with a release in Layer: a node or an entry is built before it is seen.
  [[nodiscard, gnu::always_inline]] Entry* candidate(std::uintptr_t address) const noexcept {
    std::uintptr_t cell =
        cells[(address >> root_shift) % root_cells].load(std::memory_order_acquire);
    cell = descend(cell, address >> (granule_bits + 2 * node_bits));
    cell = descend(cell, address >> (granule_bits + node_bits));
    cell = descend(cell, address >> granule_bits);
    if ((cell & entry_tag) == 0) [[unlikely]] {
      return nullptr;
    }
    auto* entry = reinterpret_cast<Entry*>(cell - entry_tag);
    if (entry == nullptr) {
      __builtin_unreachable();
    }
    return entry;
  }

 private:
  [[gnu::always_inline]] static std::uintptr_t descend(std::uintptr_t cell,
                                                       std::uintptr_t index) noexcept {
    if ((cell & node_tag) != 0) [[likely]] {
      const auto* node = reinterpret_cast<const Cell*>(cell - node_tag);
      return node[index % node_cells].load(std::memory_order_acquire);
    }
    return cell;
  }
};

// One thread's part of one store. Only that thread writes it.
struct alignas(64) Lane {
  static constexpr std::size_t ring_slots = 64;

  std::atomic<std::uint64_t> hits{0};  // also turns the ring, so holds that overlap do not collide
  std::uint64_t skew = 0;
  Slot* ring = nullptr;

  [[nodiscard]] Slot& slot_for(std::uint64_t hit) const noexcept {
    return ring[(hit + skew) % ring_slots];
  }
};

// A small number that this thread has to itself. It is 0, which has no lane, until the thread
// first needs one, and stays 0 where holds need real fences.
PINYARD_EXPORT extern constinit thread_local std::uint32_t thread_seat
    [[gnu::tls_model("initial-exec")]];

struct Lookup {
  static constexpr std::size_t seats = 1024;

  RadixRoot root;
  std::array<Lane*, seats> lanes{};  // each is written and read by the thread in that seat

  // Plain loads and stores only. Empty means "ask the slow path", not "absent".
  [[nodiscard, gnu::always_inline]] Hold try_hit(std::uintptr_t address, std::size_t size,
                                                 Match match) noexcept {
    Entry* entry = root.candidate(address);
    Lane* lane = lanes[thread_seat];
    if (entry == nullptr || lane == nullptr) [[unlikely]] {
      return {};
    }
    const std::uint64_t hits = lane->hits.load(std::memory_order_relaxed);
    Slot& slot = lane->slot_for(hits);
    // Pairs with the release in Hold::vacate(), which may have run on another thread.
    if (slot.held.load(std::memory_order_acquire) != nullptr) [[unlikely]] {
      return {};
    }
    slot.held.store(entry, std::memory_order_release);
    // Pairs with the heavy fence in Lanes: either the store sees this slot, or this thread sees
    // that the entry is no longer live.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!serves(*entry, address, size, match)) [[unlikely]] {
      Hold::vacate(slot);
      return {};
    }
    count_hit(*lane, hits, *entry);
    return {entry, &slot};
  }

  [[gnu::always_inline]] static bool serves(const Entry& entry, std::uintptr_t address,
                                            std::size_t size, Match match) noexcept {
    // Pairs with the release in set_state(): the range and the payload are visible.
    const std::uint64_t state = entry.state.load(std::memory_order_acquire);
    return Match{match.mask | state_live, match.want | state_live}.accepts(state) &&
           entry.covers(address, size);
  }

  [[gnu::always_inline]] static void count_hit(Lane& lane, std::uint64_t hits,
                                               Entry& entry) noexcept {
    lane.hits.store(hits + 1, std::memory_order_relaxed);
    if (!entry.used.load(std::memory_order_relaxed)) [[unlikely]] {
      entry.used.store(true, std::memory_order_relaxed);
    }
  }
};

}  // namespace pinyard::inline v1::detail
