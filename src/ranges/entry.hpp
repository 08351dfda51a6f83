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

struct Link {
  Link* next = this;
  Link* previous = this;
};

// The part of an entry that no hit reads.
struct ColdEntry : Link {
  Entry* hot = nullptr;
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
inline constexpr std::uint8_t nowhere = 0;
inline constexpr std::uint8_t in_unlisted_set = 1;
inline constexpr std::uint8_t in_layer = 2;

inline Range range_of(const Entry& entry) noexcept { return Range{entry.begin, entry.end}; }
inline Retention retention_of(const Entry& entry) noexcept {
  return static_cast<Retention>(entry.retention);
}
inline void set_retention(Entry& entry, Retention retention) noexcept {
  entry.retention = static_cast<std::uint8_t>(retention);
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

// An entry is on one list at most. The list is a circle through `ends_`, so no change has a branch.
class EntryList {
 public:
  class Iterator {
   public:
    explicit Iterator(const Link* at) noexcept : at_(at) {}
    Entry& operator*() const noexcept { return *static_cast<const ColdEntry*>(at_)->hot; }
    Iterator& operator++() noexcept { return *this = Iterator(at_->next); }
    bool operator==(const Iterator&) const = default;

   private:
    friend class EntryList;
    const Link* at_;
  };

  EntryList() noexcept = default;
  EntryList(const EntryList&) = delete;
  EntryList& operator=(const EntryList&) = delete;

  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] Iterator begin() const noexcept { return Iterator(ends_.next); }
  [[nodiscard]] Iterator end() const noexcept { return Iterator(&ends_); }

  void push_back(Entry& entry) noexcept { link(cold(entry), cold(entry), *ends_.previous, 1); }
  void push_front(Entry& entry) noexcept { link(cold(entry), cold(entry), ends_, 1); }
  void remove(Entry& entry) noexcept { unlink(cold(entry)); }

  // Returns what now stands in its place: itself, if it was the last.
  Iterator move_to_back(Iterator at) noexcept {
    const Link* before = at.at_->previous;
    remove(*at);
    push_back(*at);
    return Iterator(before->next);
  }

  Entry& take_front() noexcept {  // there must be one
    Entry& entry = *begin();
    unlink(*ends_.next);
    return entry;
  }
  Entry* pop_front() noexcept { return empty() ? nullptr : &take_front(); }

  void take_all(EntryList& other) noexcept { take_until(other, other.end(), other.size()); }

  // Moves the first `count` entries of `other`, which end before `end`, to the front.
  void take_until(EntryList& other, Iterator end, std::size_t count) noexcept {
    if (count == 0) return;
    Link& first = *other.ends_.next;
    Link& last = *end.at_->previous;
    other.ends_.next = last.next;
    last.next->previous = &other.ends_;
    other.size_ -= count;
    link(first, last, ends_, count);
  }

 private:
  void link(Link& first, Link& last, Link& before, std::size_t count) noexcept {
    Link& after = *before.next;
    first.previous = &before;
    last.next = &after;
    before.next = &first;
    after.previous = &last;
    size_ += count;
  }

  void unlink(const Link& link) noexcept {
    Link& before = *link.previous;
    Link& after = *link.next;
    before.next = &after;
    after.previous = &before;
    --size_;
  }

  Link ends_;
  std::size_t size_ = 0;
};

}  // namespace pinyard::ranges
