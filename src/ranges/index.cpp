#include "ranges/index.hpp"

namespace pinyard::ranges {

Index::Index(detail::RadixRoot& first_root)
    : tiers_first_(tiers_.emplace_back(std::make_unique<Tier>(first_root)).get()) {}

bool Index::insert(Entry& entry) {
  std::size_t number = 0;
  while (number < tiers_.size() && !tiers_[number]->layer.has_room_for(range_of(entry))) {
    ++number;
  }
  if (number == max_layers) {
    return false;
  }
  if (number == tiers_.size()) {
    add_layer();
  }
  tiers_[number]->layer.insert(entry);
  entry.place = static_cast<std::uint16_t>(in_layer + number);
  return true;
}

void Index::erase(Entry& entry) noexcept {
  tiers_[entry.place - in_layer]->layer.erase(entry);
  entry.place = nowhere;
}

void Index::add_layer() {
  auto root = std::make_unique<detail::RadixRoot>();
  auto tier = std::make_unique<Tier>(*root);
  tier->own_root = std::move(root);
  Tier& last = *tiers_.back();
  tiers_.push_back(std::move(tier));
  last.next.store(tiers_.back().get(), std::memory_order_release);  // pairs with candidates()
}

void LooseSet::insert(Entry& entry) {
  keys_.insert(key_of(entry));
  entry.place = loose;
}

void LooseSet::erase(Entry& entry) noexcept {
  keys_.erase(key_of(entry));
  entry.place = nowhere;
}

}  // namespace pinyard::ranges
