// What one borrower is using. The borrower writes it, and the owner's revoke() reads it. The owner
// only compares what it finds, and drops the table when the borrower dies.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "share/protocol/export_table.hpp"
#include "share/protocol/handle.hpp"

namespace pinyard::share {

class LeaseTable {
 public:
  static Result<os::Descriptor> make_file() noexcept {
    return os::sealed_memfd("pinyard-leases", sizeof(Layout));
  }
  static Result<LeaseTable> attach(int file, int protection) noexcept {
    auto mapping = os::map_sealed(file, sizeof(Layout), protection);
    PINYARD_TRY(mapping);
    return LeaseTable{std::move(*mapping)};
  }

  // ---- For the borrower

  // False if the export has ended, or has 16 million leases already.
  [[nodiscard]] bool take(component::ExportId id, const ExportTable& exports) noexcept {
    auto& cell = layout().cells[id.slot];
    std::uint64_t seen = cell.load();
    // Asking after each load keeps a late borrower from overwriting the slot's next export.
    do {
      if (!exports.is_live(id) || count_in(seen, id) == max_count) return false;
    } while (!cell.compare_exchange_weak(seen, tag_of(id) | (count_in(seen, id) + 1)));
    if (exports.is_live(id)) [[likely]] {
      return true;
    }
    give_back(id);
    return false;
  }

  void give_back(component::ExportId id) noexcept {
    auto& cell = layout().cells[id.slot];
    std::uint64_t seen = cell.load();
    while (count_in(seen, id) != 0 && !cell.compare_exchange_weak(seen, seen - 1)) {
    }
  }

  // From now on the owner sends this mechanism's invalidations.
  void subscribe(MechanismIndex index) noexcept {
    if (!subscribed(index)) [[unlikely]] {
      layout().subscriptions.fetch_or(1U << index);
    }
  }
  void acknowledge(std::uint64_t invalidation) noexcept {
    layout().acknowledged.store(invalidation);
  }

  // ---- For the owner

  bool holds(component::ExportId id) const noexcept {
    return count_in(layout().cells[id.slot].load(), id) != 0;
  }
  bool subscribed(MechanismIndex index) const noexcept {
    return (layout().subscriptions.load() >> index & 1U) != 0;
  }
  bool acknowledged(std::uint64_t invalidation) const noexcept {
    return layout().acknowledged.load() >= invalidation;
  }

 private:
  // A cell is the low bits of an export's serial, above its count of leases. So a View that
  // outlives its Export is not counted against the next export in that slot.
  static constexpr unsigned count_bits = 24;
  static constexpr std::uint64_t max_count = (std::uint64_t{1} << count_bits) - 1;

  struct Layout {
    std::atomic<std::uint32_t> subscriptions;  // a bit for each MechanismIndex
    std::atomic<std::uint64_t> acknowledged;   // the last invalidation that has been acted on
    alignas(128) std::array<std::atomic<std::uint64_t>, export_slots> cells;
  };

  static std::uint64_t tag_of(component::ExportId id) noexcept { return id.serial << count_bits; }
  static std::uint64_t count_in(std::uint64_t cell, component::ExportId id) noexcept {
    return (cell & ~max_count) == tag_of(id) ? cell & max_count : 0;
  }

  explicit LeaseTable(os::Mapping mapping) noexcept : mapping_{std::move(mapping)} {}
  Layout& layout() const noexcept { return *reinterpret_cast<Layout*>(mapping_.data()); }

  os::Mapping mapping_;
};

}  // namespace pinyard::share
