#include "ranges/index.hpp"

#include <algorithm>

namespace pinyard::ranges {

bool Index::insert_below(Entry& entry) {
  for (std::size_t number = 1; number < max_layers; ++number) {
    if (number > others_.size()) add_layer();
    if (others_[number - 1]->layer.insert(entry)) {
      entry.place = static_cast<std::uint8_t>(in_layer + number);
      return true;
    }
  }
  return false;
}

bool Index::is_clear_below(Range range) const noexcept {
  return std::ranges::all_of(others_,
                             [&](const auto& tier) { return tier->layer.has_room_for(range); });
}

void Index::add_layer() {
  auto root = std::make_unique<detail::RadixRoot>();
  auto tier = std::make_unique<Tier>(*root);
  tier->own_root = std::move(root);
  Tier& last = others_.empty() ? first_ : *others_.back();
  others_.push_back(std::move(tier));
  last.next.store(others_.back().get(), std::memory_order_release);  // pairs with candidates()
}

void UnlistedSet::insert(Entry& entry) {
  keys_.insert(key_of(entry));
  entry.place = in_unlisted_set;
}

void UnlistedSet::erase(Entry& entry) noexcept {
  keys_.erase(key_of(entry));
  entry.place = nowhere;
}

}  // namespace pinyard::ranges
