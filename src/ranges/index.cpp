#include "ranges/index.hpp"

namespace pinyard::ranges {

Index::Index(detail::RadixRoot& first_root)
    : tiers_first_(tiers_.emplace_back(std::make_unique<Tier>(first_root)).get()) {}

void Index::add_layer() {
  auto root = std::make_unique<detail::RadixRoot>();
  auto tier = std::make_unique<Tier>(*root);
  tier->own_root = std::move(root);
  Tier& last = *tiers_.back();
  tiers_.push_back(std::move(tier));
  last.next.store(tiers_.back().get(), std::memory_order_release);  // pairs with candidates()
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
