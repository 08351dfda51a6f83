// The writer's side of a radix table whose entries share no granule.
//
// A cell with nothing below it leads to nodes that everyone shares, and from them to an entry that
// is never live. The cells that one entry covers whole share a solid node, all of whose paths lead
// to that entry, so an entry of any size takes a bounded number of cells and nodes.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <deque>

#include <pinyard/detail/lookup.hpp>

#include "os/table_memory.hpp"
#include "ranges/entry.hpp"

namespace pinyard::ranges {

// Most ranges lie within one leaf that exists, so each operation tries that case first.
class Layer {
 public:
  explicit Layer(detail::RadixRoot& root);  // throws std::bad_alloc

  [[nodiscard]] bool has_room_for(Range range) const noexcept {
    if (!is_in_one_leaf(range)) [[unlikely]] {
      return is_vacant(range);
    }
    return (leaf_at(range.begin).occupied & cells_in_leaf(range)) == 0;
  }

  // False if there is no room. Throws std::bad_alloc, and then changes nothing.
  bool insert(Entry& entry) {
    const Range range = range_of(entry);
    Node& leaf = leaf_at(range.begin);
    if (!is_in_one_leaf(range) || leaf.occupied == 0) [[unlikely]] {
      return insert_from_root(entry);
    }
    if ((leaf.occupied & cells_in_leaf(range)) != 0) return false;
    leaf.occupied |= cells_in_leaf(range);
    fill(leaf.cells.data(), span_in_leaf(range), &entry);
    return true;
  }

  void erase(const Entry& entry) noexcept {
    const Range range = range_of(entry);
    Node& leaf = leaf_at(range.begin);
    if (!is_in_one_leaf(range) || leaf.occupied == cells_in_leaf(range)) [[unlikely]] {
      return erase_from_root(range);
    }
    leaf.occupied ^= cells_in_leaf(range);
    fill(leaf.cells.data(), span_in_leaf(range), &no_entry);
  }

  // Visits each entry that overlaps `range`; twice, if it wraps round the root. `visit` may erase.
  template <class Visit>
  void for_each(Range range, Visit&& visit) const {
    const Entry* previous = nullptr;
    auto once = [&](Entry& entry) {
      if (&entry != previous && range_of(entry).overlaps(range)) visit(entry);
      previous = &entry;
    };
    for_each_top(range, [&](std::size_t top, Span span) {
      walk<root_level>(&root_.cells[top * fanout], root_occupied_[top], span, once);
    });
  }

 private:
  using Root = detail::RadixRoot;
  using Cell = Root::Cell;
  using Cells = std::uint64_t;  // one bit for each cell of a node

  static constexpr std::size_t fanout = Root::node_cells;
  static constexpr unsigned root_level = 3;  // a leaf is level 0
  // The root is handled as this many nodes that lie side by side.
  static constexpr std::size_t tops = Root::root_cells / fanout;

  struct Node {
    std::array<Cell, fanout> cells;  // first: a cell that names a node points here
    Cells occupied = 0;              // 0 only in the shared nodes and in spare ones
    Entry* solid = nullptr;
    Node* next_spare = nullptr;
  };
  using NodePerLevel = std::array<Node*, root_level>;

  // Granules `first` to `last` inclusive, counted from the start of a node.
  struct Span {
    std::uint64_t first;
    std::uint64_t last;

    [[nodiscard]] Cells touched(unsigned level) const noexcept {
      const unsigned shift = level * Root::node_bits;
      return (~Cells{0} << (first >> shift)) & (~Cells{0} >> (fanout - 1 - (last >> shift)));
    }
    // The cells, two at most, that the span touches but does not fill.
    [[nodiscard]] Cells ragged(unsigned level) const noexcept {
      const unsigned shift = level * Root::node_bits;
      const std::uint64_t within = (std::uint64_t{1} << shift) - 1;
      return Cells{(first & within) != 0} << (first >> shift) | Cells{(last & within) != within}
                                                                    << (last >> shift);
    }
    [[nodiscard]] Span inside(std::uint64_t cell, unsigned level) const noexcept {
      const std::uint64_t size = std::uint64_t{1} << (level * Root::node_bits);
      return {std::max(first, cell * size) - cell * size, std::min(last - cell * size, size - 1)};
    }
  };

  static Span granules_of(Range range) noexcept {
    return {range.begin >> Root::granule_bits, (range.end - 1) >> Root::granule_bits};
  }
  static bool is_in_one_leaf(Range range) noexcept {
    return (granules_of(range).first ^ granules_of(range).last) < fanout;
  }
  static Span span_in_leaf(Range range) noexcept {
    return {granules_of(range).first % fanout, granules_of(range).last % fanout};
  }
  static Cells cells_in_leaf(Range range) noexcept {
    return (Cells{2} << span_in_leaf(range).last) - (Cells{1} << span_in_leaf(range).first);
  }
  static unsigned first_of(Cells cells) noexcept {
    return static_cast<unsigned>(std::countr_zero(cells));
  }
  static Node& node_in(const Cell& cell) noexcept {
    return *static_cast<Node*>(cell.load(std::memory_order_relaxed));
  }

  [[nodiscard]] Node& leaf_at(std::uintptr_t address) const noexcept {
    const std::uint64_t leaf = (address >> Root::granule_bits) / fanout;
    const Node& upper = node_in(root_.cells[leaf / fanout / fanout % Root::root_cells]);
    return node_in(node_in(upper.cells[leaf / fanout % fanout]).cells[leaf % fanout]);
  }

  // The stores pair with the loads in RadixRoot::candidate().
  static void fill(Cell* cells, Span run, void* value) noexcept {
    for (; run.last - run.first >= 4; run.first += 4) [[unlikely]] {
        cells[run.first].store(value, std::memory_order_release);
        cells[run.first + 1].store(value, std::memory_order_release);
        cells[run.first + 2].store(value, std::memory_order_release);
        cells[run.first + 3].store(value, std::memory_order_release);
      }
    do {
      cells[run.first].store(value, std::memory_order_release);
    } while (run.first++ != run.last);
  }
  // `run` is not empty and has no gap.
  static void fill(Cell* cells, Cells run, void* value) noexcept {
    fill(cells, Span{first_of(run), fanout - 1 - static_cast<unsigned>(std::countl_zero(run))},
         value);
  }

  template <class Step>
  static void for_each_top(Range range, Step&& step) {
    constexpr unsigned shift = (root_level + 1) * Root::node_bits;
    constexpr std::uint64_t window = std::uint64_t{tops} << shift;
    Span all = granules_of(range);
    if (all.last - all.first >= window) all = {0, window - 1};
    for (std::uint64_t top = all.first >> shift; top <= all.last >> shift; ++top) {
      step(top % tops, all.inside(top, root_level + 1));
    }
  }

  template <unsigned level, class Visit>
  static void walk(const Cell* cells, const Cells& occupied, Span span, Visit& visit) {
    // `occupied` is read afresh, because a visit may have erased cells that lie ahead.
    for (Cells left = span.touched(level); (left &= occupied) != 0; left &= left - 1) {
      const unsigned index = first_of(left);
      if constexpr (level == 0) {
        visit(*static_cast<Entry*>(cells[index].load(std::memory_order_relaxed)));
      } else if (const Node& node = node_in(cells[index]); node.solid != nullptr) {
        visit(*node.solid);
      } else {
        walk<level - 1>(node.cells.data(), node.occupied, span.inside(index, level), visit);
      }
    }
  }

  template <unsigned level>
  static bool is_vacant(const Cell* cells, Cells occupied, Span span) noexcept;
  [[nodiscard, gnu::noinline]] bool is_vacant(Range range) const noexcept;

  [[gnu::noinline]] bool insert_from_root(Entry& entry);
  template <unsigned level>
  void insert(Cell* cells, Cells& occupied, Span span, Entry& entry, NodePerLevel& solids) noexcept;
  void* whole_cell(unsigned level, Entry& entry, NodePerLevel& solids) noexcept;

  void erase_from_root(Range range) noexcept;
  template <unsigned level>
  void erase(Cell* cells, Cells& occupied, Span span, NodePerLevel& solids) noexcept;

  void reserve_spares();
  static void* vacant_cell(unsigned level) noexcept;
  static Node& pop(Node*& spares) noexcept;
  static void push(Node*& spares, Node& node) noexcept;

  static Entry no_entry;
  static Node no_leaf, no_middle, no_upper;

  Root& root_;
  std::array<Cells, tops> root_occupied_{};
  // A lookup may be inside a node that was just unlinked, so a node is never freed, and keeps its
  // level for life.
  os::TableMemory memory_;
  std::pmr::deque<Node> nodes_{&memory_};
  NodePerLevel spare_vacant_{};
  NodePerLevel spare_solid_{};
};

}  // namespace pinyard::ranges
