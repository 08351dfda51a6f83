// The writer's side of a radix table whose entries share no granule.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <deque>

#include <pinyard/detail/lookup.hpp>

#include "ranges/entry.hpp"

namespace pinyard::ranges {

class Layer {
 public:
  explicit Layer(detail::RadixRoot& root) noexcept : root_(root) {}

  [[nodiscard]] bool has_room_for(Range range) const noexcept;
  void insert(Entry& entry);  // needs room; throws std::bad_alloc, and then changes nothing
  void erase(const Entry& entry) noexcept;

  // Visits each entry that overlaps `range`; twice, if it wraps round the root. `visit` may erase.
  template <class Visit>
  void for_each(Range range, Visit&& visit) const {
    const Entry* previous = nullptr;
    auto once = [&](Entry& entry) {
      if (&entry != previous && entry.begin < range.end && range.begin < entry.end) {
        visit(entry);
      }
      previous = &entry;
    };
    for_each_top(range, [&](std::size_t top, Span span) {
      walk(&root_.cells[top * fanout], root_occupied_[top], top_shift, span, once);
    });
  }

 private:
  using Root = detail::RadixRoot;
  using Cell = Root::Cell;

  static constexpr std::size_t fanout = Root::node_cells;
  // The root is handled as this many nodes that lie side by side.
  static constexpr std::size_t tops = Root::root_cells / fanout;
  // Below, a shift is the logarithm of the granules in one cell.
  static constexpr unsigned top_shift = Root::root_shift - Root::granule_bits;

  struct Node {
    std::array<Cell, fanout> cells{};  // first: a cell that names a node points here
    std::uint64_t occupied = 0;
    Node* next_spare = nullptr;
  };

  // Granules `first` to `last` inclusive, counted from the start of a node.
  struct Span {
    std::uint64_t first;
    std::uint64_t last;

    [[nodiscard]] std::uint64_t touched(unsigned shift) const noexcept {
      return (~std::uint64_t{0} << (first >> shift)) &
             (~std::uint64_t{0} >> (fanout - 1 - (last >> shift)));
    }
    [[nodiscard]] std::uint64_t filled(unsigned shift) const noexcept;
    [[nodiscard]] Span inside(std::uint64_t cell, unsigned shift) const noexcept {
      const std::uint64_t base = cell << shift;
      return {std::max(first, base) - base, std::min(last - base, (std::uint64_t{1} << shift) - 1)};
    }
  };

  static Node* node_in(const Cell& cell) noexcept {
    const std::uintptr_t value = cell.load(std::memory_order_relaxed);
    return (value & Root::node_tag) != 0 ? reinterpret_cast<Node*>(value - Root::node_tag)
                                         : nullptr;
  }

  template <class Step>
  static void for_each_top(Range range, Step&& step) {
    constexpr unsigned shift = top_shift + Root::node_bits;
    constexpr std::uint64_t window = std::uint64_t{tops} << shift;
    Span all{range.begin >> Root::granule_bits, (range.end - 1) >> Root::granule_bits};
    if (all.last - all.first >= window) {
      all = {0, window - 1};
    }
    for (std::uint64_t top = all.first >> shift; top <= all.last >> shift; ++top) {
      step(top % tops, all.inside(top, shift));
    }
  }

  template <class Visit>
  static void walk(const Cell* cells, const std::uint64_t& occupied, unsigned shift, Span span,
                   Visit& visit) {
    // `occupied` is read afresh, because a visit may have erased cells that lie ahead.
    for (std::uint64_t left = span.touched(shift); (left &= occupied) != 0; left &= left - 1) {
      const auto index = static_cast<unsigned>(std::countr_zero(left));
      if (const Node* node = node_in(cells[index])) {
        walk(node->cells.data(), node->occupied, shift - Root::node_bits, span.inside(index, shift),
             visit);
      } else {
        visit(*reinterpret_cast<Entry*>(cells[index].load(std::memory_order_relaxed) -
                                        Root::entry_tag));
      }
    }
  }

  static bool is_vacant(const Cell* cells, std::uint64_t occupied, unsigned shift,
                        Span span) noexcept;
  void assign(Cell* cells, std::uint64_t& occupied, unsigned shift, Span span,
              std::uintptr_t value) noexcept;
  void assign(Range range, std::uintptr_t value) noexcept;
  Node& take_node() noexcept;
  void give_back(Node& node) noexcept;

  Root& root_;
  std::array<std::uint64_t, tops> root_occupied_{};
  std::deque<Node> nodes_;  // never shrinks: a lookup may be inside a node that was just unlinked
  Node* spare_ = nullptr;
  std::size_t spare_count_ = 0;
};

}  // namespace pinyard::ranges
