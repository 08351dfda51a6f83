// Finds entries by address. Entries may overlap: each goes into the first layer that has room.
#pragma once

#include <atomic>
#include <bit>
#include <compare>
#include <cstdint>
#include <memory>
#include <set>
#include <vector>

#include "ranges/layer.hpp"

namespace pinyard::ranges {

// candidates() may run at any time; everything else needs the store's lock.
class Index {
 public:
  // Bounds the time of a lookup when one buffer is used with a great many tags.
  static constexpr std::size_t max_layers = 256 - in_layer;

  explicit Index(detail::RadixRoot& first_root) : first_(first_root) {}

  // False if every layer is taken there. Throws std::bad_alloc, and then changes nothing.
  bool insert(Entry& entry) {
    if (!first_.layer.insert(entry)) [[unlikely]] {
      return insert_below(entry);
    }
    entry.place = in_layer;
    return true;
  }

  void erase(Entry& entry) noexcept {
    (entry.place == in_layer ? first_ : *others_[entry.place - in_layer - 1]).layer.erase(entry);
    entry.place = nowhere;
  }

  [[nodiscard]] bool is_clear(Range range) const noexcept {
    return first_.layer.has_room_for(range) && (has_one_layer() || is_clear_below(range));
  }

  // May run at any time, as candidates() may.
  [[nodiscard]] bool has_one_layer() const noexcept {
    return first_.next.load(std::memory_order_relaxed) == nullptr;
  }

  // Offers what each layer has at `address`, perhaps an entry that covers nothing, until `accept`
  // returns true.
  template <class Accept>
  bool candidates(std::uintptr_t address, Accept&& accept) const {
    const Tier* tier = &first_;
    do {
      if (accept(tier->root.candidate(address))) return true;
      tier = tier->next.load(std::memory_order_acquire);  // pairs with the release in add_layer()
    } while (tier != nullptr);
    return false;
  }

  // May visit an entry twice. `visit` may erase, but not insert.
  template <class Visit>
  void for_each(Range range, Visit&& visit) const {
    for (const Tier* tier = &first_; tier != nullptr; tier = tier->next.load()) {
      tier->layer.for_each(range, visit);
    }
  }

 private:
  struct Tier {
    explicit Tier(detail::RadixRoot& shown) : root(shown), layer(shown) {}

    detail::RadixRoot& root;
    std::atomic<Tier*> next{nullptr};
    Layer layer;
    std::unique_ptr<detail::RadixRoot> own_root;
  };

  [[gnu::noinline]] bool insert_below(Entry& entry);
  [[nodiscard, gnu::noinline]] bool is_clear_below(Range range) const noexcept;
  void add_layer();

  Tier first_;
  std::vector<std::unique_ptr<Tier>> others_;
};

// Entries that no lookup should find, but that must still learn when their range is lost. Any
// number may lie on one address.
class UnlistedSet {
 public:
  void insert(Entry& entry);  // throws std::bad_alloc
  void erase(Entry& entry) noexcept;

  // Entries of about one size are ordered by address, which bounds how far back one can begin.
  template <class Visit>
  void for_each(Range range, Visit&& visit) const {
    for (auto at = keys_.begin(); at != keys_.end();) {
      const unsigned width = at->width;
      const std::uintptr_t reach = ~std::uintptr_t{0} >> (64 - width);
      at = keys_.lower_bound({width, range.begin - std::min(range.begin, reach), nullptr});
      for (; at != keys_.end() && at->width == width && at->begin < range.end; ++at) {
        if (range.begin < at->entry->end) {
          visit(*at->entry);
        }
      }
      at = keys_.lower_bound({width + 1, 0, nullptr});
    }
  }

 private:
  struct Key {
    unsigned width;  // bits in the entry's size
    std::uintptr_t begin;
    Entry* entry;

    friend auto operator<=>(const Key&, const Key&) = default;  // NOLINT(modernize-use-nullptr)
  };

  static Key key_of(Entry& entry) noexcept {
    return {static_cast<unsigned>(std::bit_width(entry.end - entry.begin)), entry.begin, &entry};
  }

  std::set<Key> keys_;
};

}  // namespace pinyard::ranges
