// A cache of values by address range, for things that are attached from elsewhere. A Value's
// destructor undoes it. That runs exactly once, never while it is held and never under a lock, on
// whichever thread lets go last; in a forked child it does not run.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>
#include <vector>

#include "ranges/store.hpp"

namespace pinyard::ranges {

// Keeps the addresses of different owners apart: a peer's number, say.
using Space = std::uint32_t;

// The part of Table that does not depend on the value. Ranges are not empty, and end below 2^63.
// All calls may come from any thread, but not from a forked child.
class UntypedTable {
 public:
  UntypedTable(const UntypedTable&) = delete;
  UntypedTable& operator=(const UntypedTable&) = delete;

  // Makes all that overlaps `range` stale and unfindable. Each value goes at its last release.
  void retire(Space space, Range range = everywhere) noexcept;

  // Destroys all that overlaps `range` before it returns; or nothing, if any of it is still held.
  [[nodiscard]] bool evict_all(Space space, Range range = everywhere) noexcept;

  // Destroys idle values, coldest first, until usage() is within `limit` or only held ones remain.
  // Returns what went. trim({}) destroys every idle value.
  Usage trim(Usage limit) noexcept;

  [[nodiscard]] Usage usage() const noexcept;  // every value that exists, held or not

  // For a checkpoint. Unless a value is held, find() comes back empty from now until thaw().
  [[nodiscard]] bool freeze() noexcept;
  void thaw() noexcept;

  // Spaces are shifted against each other, because related processes use the same addresses.
  static constexpr std::uintptr_t shift_of(Space space) noexcept {
    using Root = detail::RadixRoot;
    return (std::uintptr_t{space} * 389 % Root::root_cells) << Root::root_shift;
  }
  static Space space_of(const Entry& entry) noexcept {
    return static_cast<Space>(state_of(entry) >> 32U);
  }

 protected:
  using Move = void (*)(void* to, void* from) noexcept;
  using Destroy = void (*)(Entry& entry) noexcept;

  UntypedTable(PayloadLayout payload, Destroy destroy);
  ~UntypedTable() { Store::abandon(std::move(store_)); }

  [[gnu::always_inline]] Hold find(Space space, Range range) const noexcept {
    if (Hold hit = store_->try_hit(range.begin + shift_of(space), range.size(), only(space))) {
      return hit;
    }
    return search(space, range);
  }
  Hold insert(Space space, Range range, Move move, void* value);
  void overlapping(Space space, Range range, std::vector<Hold>& found) const;

 private:
  static constexpr Match only(Space space) noexcept {
    return {std::uint64_t{UINT32_MAX} << 32U, std::uint64_t{space} << 32U};
  }
  static Range placed(Space space, Range range) noexcept;
  Hold search(Space space, Range range) const noexcept;

  std::size_t alignment_;
  std::shared_ptr<Store> store_;
};

// A hold on a value. It may end on any thread, and after its table has.
template <class Value>
class Held {
 public:
  Held() noexcept = default;
  explicit Held(Hold hold) noexcept : hold_(std::move(hold)) {}

  explicit operator bool() const noexcept { return static_cast<bool>(hold_); }
  void reset() noexcept { hold_.reset(); }
  Hold untyped() && noexcept { return std::move(hold_); }

  Value& operator*() const noexcept { return value_in(hold_.entry()); }
  Value* operator->() const noexcept { return &**this; }
  [[nodiscard]] bool stale() const noexcept { return is_stale(hold_.entry()); }
  [[nodiscard]] Range range() const noexcept {
    const Entry& entry = hold_.entry();
    const std::uintptr_t shift = UntypedTable::shift_of(UntypedTable::space_of(entry));
    return Range{entry.begin - shift, entry.end - shift};
  }

  static Value& value_in(Entry& entry) noexcept {
    return *std::launder(static_cast<Value*>(detail::payload_of(entry, alignof(Value))));
  }

 private:
  Hold hold_;
};

// The constructor, insert() and overlapping() throw std::bad_alloc.
template <class Value>
class Table : public UntypedTable {
  static_assert(std::is_nothrow_move_constructible_v<Value>);

 public:
  Table()
      : UntypedTable({sizeof(Value), alignof(Value)},
                     [](Entry& entry) noexcept { Held<Value>::value_in(entry).~Value(); }) {}

  // A value whose range covers `range`, or nothing. A hit takes no lock and writes no shared line.
  [[nodiscard]] Held<Value> find(Space space, Range range) const noexcept {
    return Held<Value>(UntypedTable::find(space, range));
  }

  // Values whose ranges lie within `range` are superseded: no longer found, but not stale, and
  // destroyed at their last release. Others that overlap it stay.
  Held<Value> insert(Space space, Range range, Value value) {
    const Move move = [](void* to, void* from) noexcept {
      new (to) Value(std::move(*static_cast<Value*>(from)));
    };
    return Held<Value>(UntypedTable::insert(space, range, move, &value));
  }

  [[nodiscard]] std::vector<Held<Value>> overlapping(Space space, Range range) const {
    std::vector<Hold> holds;
    UntypedTable::overlapping(space, range, holds);
    return {std::make_move_iterator(holds.begin()), std::make_move_iterator(holds.end())};
  }
};

}  // namespace pinyard::ranges
