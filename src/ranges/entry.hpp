// The writer's side of an entry: its state, its place, and lists of entries.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include <pinyard/detail/hold.hpp>

#include "base/range.hpp"

namespace pinyard::ranges {

using detail::Entry;
using detail::Hold;
using detail::Match;

class Store;

// The part of an entry that no hit reads.
struct ColdEntry {
  Entry* next = nullptr;
  Entry* previous = nullptr;
  Store* store = nullptr;
  std::uint64_t stamp = 0;  // the identity of what lies at the address, such as a GPU buffer id
};

// Only for an entry that an Arena made.
inline ColdEntry& cold(const Entry& entry) noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(&entry);
  return *reinterpret_cast<ColdEntry*>(address - entry.words_to_cold * sizeof(std::uint64_t));
}

// How long a store keeps an entry. Each outlasts those before it.
enum class Retention : std::uint8_t {
  unlisted,    // only its holders know it; disposed of at the last release
  while_held,  // found under the lock; disposed of at the last release
  evictable,
  permanent,
};

// Entry::place is one of these, or `in_layer` plus the number of a layer.
inline constexpr std::uint16_t nowhere = 0;
inline constexpr std::uint16_t in_unlisted_set = 1;
inline constexpr std::uint16_t in_layer = 2;
inline constexpr std::uint16_t last_place = (1U << 14U) - 1;

inline Range range_of(const Entry& entry) noexcept { return Range{entry.begin, entry.end}; }
inline Retention retention_of(const Entry& entry) noexcept {
  return static_cast<Retention>(entry.retention);
}
inline void set_retention(Entry& entry, Retention retention) noexcept {
  entry.retention = static_cast<unsigned>(retention) & 3U;
}
inline bool is_kept(const Entry& entry) noexcept {
  return retention_of(entry) >= Retention::evictable;
}

inline std::uint64_t state_of(const Entry& entry) noexcept {
  return entry.state.load(std::memory_order_relaxed);
}

inline bool is_live(const Entry& entry) noexcept {
  return (state_of(entry) & detail::state_live) != 0;
}

inline bool is_stale(const Entry& entry) noexcept {
  return (state_of(entry) & detail::state_stale) != 0;
}

// Only under the store's lock. Pairs with the acquire in Lookup::serves().
inline void set_state(Entry& entry, std::uint64_t add, std::uint64_t remove = 0) noexcept {
  entry.state.store((state_of(entry) & ~remove) | add, std::memory_order_release);
}

// Acquire and release: whatever any holder did precedes the disposal.
inline bool drop_last(Entry& entry) noexcept {
  return entry.references.fetch_sub(1, std::memory_order_acq_rel) == 1;
}

struct Usage {
  std::size_t entries = 0;
  std::size_t bytes = 0;

  static Usage of(const Entry& entry) noexcept { return {1, entry.end - entry.begin}; }

  [[nodiscard]] bool none() const noexcept { return entries == 0 && bytes == 0; }
  [[nodiscard]] bool covers(Usage other) const noexcept {
    return entries >= other.entries && bytes >= other.bytes;
  }
  Usage& operator+=(Usage other) noexcept { return *this = *this + other; }
  Usage& operator-=(Usage other) noexcept { return *this = *this - other; }
  friend Usage operator+(Usage a, Usage b) noexcept {
    return {a.entries + b.entries, a.bytes + b.bytes};
  }
  // What `a` has beyond `b`; never negative.
  friend Usage operator-(Usage a, Usage b) noexcept {
    return {a.entries > b.entries ? a.entries - b.entries : 0,
            a.bytes > b.bytes ? a.bytes - b.bytes : 0};
  }
};

// An entry is on one list at most.
class EntryList {
 public:
  [[nodiscard]] bool empty() const noexcept { return first_ == nullptr; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] Entry* first() const noexcept { return first_; }

  void push_back(Entry& entry) noexcept { link(entry, last_, nullptr); }
  void push_front(Entry& entry) noexcept { link(entry, nullptr, first_); }

  void remove(Entry& entry) noexcept {
    Entry* const before = cold(entry).previous;
    Entry* const after = cold(entry).next;
    (before != nullptr ? cold(*before).next : first_) = after;
    (after != nullptr ? cold(*after).previous : last_) = before;
    --size_;
  }

  Entry* pop_front() noexcept {
    Entry* entry = first_;
    if (entry != nullptr) {
      remove(*entry);
    }
    return entry;
  }

 private:
  void link(Entry& entry, Entry* before, Entry* after) noexcept {
    ColdEntry& links = cold(entry);
    links.previous = before;
    links.next = after;
    (before != nullptr ? cold(*before).next : first_) = &entry;
    (after != nullptr ? cold(*after).previous : last_) = &entry;
    ++size_;
  }

  Entry* first_ = nullptr;
  Entry* last_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace pinyard::ranges
