#include "ranges/layer.hpp"

#include <utility>

namespace pinyard::ranges {
namespace {

template <std::size_t... index>
constexpr std::array<detail::RadixRoot::Cell, sizeof...(index)> all_naming(
    void* target, std::index_sequence<index...> /*cells*/) noexcept {
  return {(static_cast<void>(index), target)...};
}

}  // namespace

constinit Entry Layer::no_entry;
constinit Layer::Node Layer::no_leaf{all_naming(&no_entry, std::make_index_sequence<fanout>())};
constinit Layer::Node Layer::no_middle{all_naming(&no_leaf, std::make_index_sequence<fanout>())};
constinit Layer::Node Layer::no_upper{all_naming(&no_middle, std::make_index_sequence<fanout>())};

void* Layer::vacant_cell(unsigned level) noexcept {
  return std::array<void*, root_level + 1>{&no_entry, &no_leaf, &no_middle, &no_upper}[level];
}

Layer::Layer(detail::RadixRoot& root) : root_(root) {
  for (Cell& cell : root.cells) cell.store(vacant_cell(root_level), std::memory_order_relaxed);
}

template <unsigned level>
bool Layer::is_vacant(const Cell* cells, Cells occupied, Span span) noexcept {
  const Cells in_the_way = occupied & span.touched(level);
  if ((in_the_way & ~span.ragged(level)) != 0) return false;
  if constexpr (level > 0) {
    for (Cells left = in_the_way; left != 0; left &= left - 1) {
      const Node& node = node_in(cells[first_of(left)]);
      const Span part = span.inside(first_of(left), level);
      if (!is_vacant<level - 1>(node.cells.data(), node.occupied, part)) return false;
    }
  }
  return true;
}

bool Layer::is_vacant(Range range) const noexcept {
  bool vacant = true;
  for_each_top(range, [&](std::size_t top, Span span) {
    vacant = vacant && is_vacant<root_level>(&root_.cells[top * fanout], root_occupied_[top], span);
  });
  return vacant;
}

template <unsigned level>
void Layer::insert(Cell* cells, Cells& occupied, Span span, Entry& entry,
                   NodePerLevel& solids) noexcept {
  if (const Cells whole = span.touched(level) & ~span.ragged(level); whole != 0) {
    fill(cells, whole, whole_cell(level, entry, solids));
  }
  if constexpr (level > 0) {
    for (Cells left = span.ragged(level); left != 0; left &= left - 1) {
      const unsigned index = first_of(left);
      if ((occupied >> index & 1U) == 0) {
        fill(cells, Cells{1} << index, &pop(spare_vacant_[level - 1]));
      }
      Node& node = node_in(cells[index]);
      insert<level - 1>(node.cells.data(), node.occupied, span.inside(index, level), entry, solids);
    }
  }
  occupied |= span.touched(level);
}

// What a cell of this level names when the entry covers all of it.
void* Layer::whole_cell(unsigned level, Entry& entry, NodePerLevel& solids) noexcept {
  if (level == 0) return &entry;
  Node*& node = solids[level - 1];
  if (node == nullptr) {
    node = &pop(spare_solid_[level - 1]);
    node->occupied = ~Cells{0};
    node->solid = &entry;
    fill(node->cells.data(), node->occupied, whole_cell(level - 1, entry, solids));
  }
  return node;
}

bool Layer::insert_from_root(Entry& entry) {
  if (!has_room_for(range_of(entry))) return false;
  reserve_spares();
  NodePerLevel solids{};
  for_each_top(range_of(entry), [&](std::size_t top, Span span) {
    insert<root_level>(&root_.cells[top * fanout], root_occupied_[top], span, entry, solids);
  });
  return true;
}

template <unsigned level>
void Layer::erase(Cell* cells, Cells& occupied, Span span, NodePerLevel& solids) noexcept {
  if (const Cells whole = span.touched(level) & ~span.ragged(level); whole != 0) {
    if constexpr (level > 0) solids[level - 1] = &node_in(cells[first_of(whole)]);
    fill(cells, whole, vacant_cell(level));
    occupied &= ~whole;
  }
  if constexpr (level > 0) {
    for (Cells left = span.ragged(level); left != 0; left &= left - 1) {
      const unsigned index = first_of(left);
      Node& node = node_in(cells[index]);
      erase<level - 1>(node.cells.data(), node.occupied, span.inside(index, level), solids);
      if (node.occupied != 0) continue;
      fill(cells, Cells{1} << index, vacant_cell(level));
      occupied &= ~(Cells{1} << index);
      push(spare_vacant_[level - 1], node);
    }
  }
}

[[gnu::noinline]] void Layer::erase_from_root(Range range) noexcept {
  NodePerLevel solids{};
  for_each_top(range, [&](std::size_t top, Span span) {
    erase<root_level>(&root_.cells[top * fanout], root_occupied_[top], span, solids);
  });
  for (unsigned level = root_level; level-- > 0;) {
    if (solids[level] == nullptr) continue;
    if (level > 0) solids[level - 1] = &node_in(solids[level]->cells[0]);
    push(spare_solid_[level], *solids[level]);
  }
}

// At each level an entry can need one solid node, and a new node at each of its two ends.
void Layer::reserve_spares() {
  for (unsigned level = 0; level < root_level; ++level) {
    const auto add_to = [&](Node*& spares) {
      Node& node = nodes_.emplace_back();
      fill(node.cells.data(), ~Cells{0}, vacant_cell(level));
      push(spares, node);
    };
    Node*& vacant = spare_vacant_[level];
    while (vacant == nullptr || vacant->next_spare == nullptr) add_to(vacant);
    if (spare_solid_[level] == nullptr) add_to(spare_solid_[level]);
  }
}

Layer::Node& Layer::pop(Node*& spares) noexcept {
  return *std::exchange(spares, spares->next_spare);
}

void Layer::push(Node*& spares, Node& node) noexcept {
  node.next_spare = std::exchange(spares, &node);
}

}  // namespace pinyard::ranges
