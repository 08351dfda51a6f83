#include "ranges/layer.hpp"

#include <utility>

namespace pinyard::ranges {

std::uint64_t Layer::Span::filled(unsigned shift) const noexcept {
  const std::uint64_t within = (std::uint64_t{1} << shift) - 1;
  const std::uint64_t ragged_first = (first & within) != 0 ? 1 : 0;
  const std::uint64_t ragged_last = (last & within) != within ? 1 : 0;
  return touched(shift) & ~(ragged_first << (first >> shift)) & ~(ragged_last << (last >> shift));
}

bool Layer::has_room_for(Range range) const noexcept {
  bool vacant = true;
  for_each_top(range, [&](std::size_t top, Span span) {
    vacant = vacant && is_vacant(&root_.cells[top * fanout], root_occupied_[top], top_shift, span);
  });
  return vacant;
}

bool Layer::is_vacant(const Cell* cells, std::uint64_t occupied, unsigned shift,
                      Span span) noexcept {
  // An empty node is unlinked at once, so an occupied cell has an entry somewhere below it.
  if ((occupied & span.filled(shift)) != 0) {
    return false;
  }
  for (std::uint64_t left = occupied & span.touched(shift); left != 0; left &= left - 1) {
    const auto index = static_cast<unsigned>(std::countr_zero(left));
    const Node* node = node_in(cells[index]);
    if (node == nullptr || !is_vacant(node->cells.data(), node->occupied, shift - Root::node_bits,
                                      span.inside(index, shift))) {
      return false;
    }
  }
  return true;
}

void Layer::insert(Entry& entry) {
  // Each of the two ends can be ragged at each level below the root.
  constexpr std::size_t most_needed = std::size_t{2} * (top_shift / Root::node_bits);
  while (spare_count_ < most_needed) {
    give_back(nodes_.emplace_back());
  }
  assign(range_of(entry), reinterpret_cast<std::uintptr_t>(&entry) + Root::entry_tag);
}

void Layer::erase(const Entry& entry) noexcept { assign(range_of(entry), 0); }

void Layer::assign(Range range, std::uintptr_t value) noexcept {
  for_each_top(range, [&](std::size_t top, Span span) {
    assign(&root_.cells[top * fanout], root_occupied_[top], top_shift, span, value);
  });
}

// The stores pair with the loads in RadixRoot::candidate().
void Layer::assign(Cell* cells, std::uint64_t& occupied, unsigned shift, Span span,
                   std::uintptr_t value) noexcept {
  const std::uint64_t filled = span.filled(shift);
  if (filled != 0) {
    const int end = 64 - std::countl_zero(filled);
    for (int index = std::countr_zero(filled); index < end; ++index) {
      cells[index].store(value, std::memory_order_release);
    }
    occupied = value != 0 ? occupied | filled : occupied & ~filled;
  }
  for (std::uint64_t ragged = span.touched(shift) & ~filled; ragged != 0; ragged &= ragged - 1) {
    const auto index = static_cast<unsigned>(std::countr_zero(ragged));
    Node* node = node_in(cells[index]);
    if (node == nullptr) {
      node = &take_node();
      cells[index].store(reinterpret_cast<std::uintptr_t>(node) + Root::node_tag,
                         std::memory_order_release);
      occupied |= std::uint64_t{1} << index;
    }
    assign(node->cells.data(), node->occupied, shift - Root::node_bits, span.inside(index, shift),
           value);
    if (node->occupied == 0) {
      cells[index].store(0, std::memory_order_relaxed);
      occupied &= ~(std::uint64_t{1} << index);
      give_back(*node);
    }
  }
}

Layer::Node& Layer::take_node() noexcept {
  --spare_count_;
  return *std::exchange(spare_, spare_->next_spare);
}

void Layer::give_back(Node& node) noexcept {
  node.next_spare = std::exchange(spare_, &node);
  ++spare_count_;
}

}  // namespace pinyard::ranges
