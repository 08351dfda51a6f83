// Keeps trim() away from pages that any member has registered.
//
// The extent is divided into zones. Each member shows, in a bitmap that only it writes, the zones
// in which it has pins, and keeps the counts to itself: a death leaves nothing to repair.
#pragma once

#include <array>
#include <bitset>

#include "pool/alloc/collapser.hpp"
#include "pool/member/membership.hpp"
#include "watch/owner.hpp"

namespace pinyard::pool {

class Pins final : public watch::RangeOwner {
 public:
  Pins(const Membership& membership, Collapser& collapser, Range extent) noexcept
      : membership_(membership), collapser_(collapser), extent_(extent) {}

  void pinned(Range pages) noexcept override;
  void unpinned(Range pages) noexcept override;
  bool delays_pins() noexcept override;
  Range claim_huge_pages(Range pages) noexcept override { return collapser_.claim(pages); }

 private:
  [[nodiscard]] Range zones_of(Range pages) const noexcept;

  const Membership& membership_;
  Collapser& collapser_;
  Range extent_;
  std::array<std::uint32_t, zone_count> counts_ = {};
  Serial trimmer_ = 0;  // of a trim that may have missed our newest pin
  std::uint32_t trim_lock_count_ = 0;
};

// While it lasts, no member starts a new pin. Make it under the pool's lock.
class PinFreeze {
 public:
  explicit PinFreeze(const Membership& membership) noexcept;
  PinFreeze(const PinFreeze&) = delete;
  PinFreeze& operator=(const PinFreeze&) = delete;
  ~PinFreeze() { header_.trimmer.set(0); }

  [[nodiscard]] bool is_pinned(std::size_t zone) const noexcept { return zones_[zone]; }

 private:
  Header& header_;
  std::bitset<zone_count> zones_;
};

}  // namespace pinyard::pool
