// What one borrower is using. The borrower writes it, and the owner reads it as a loan ends. The
// owner only compares what it finds, and drops the table when the borrower dies.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

#include "share/protocol/export_table.hpp"
#include "share/protocol/handle.hpp"

namespace pinyard::share {

enum class Use : std::uint8_t {
  view,          // or a read that needs a lease; only revoke() waits for these
  write,         // any end of the export waits for it
  fenced_write,  // the same, unless the borrower is stopped
};

class LeaseTable {
 public:
  static constexpr std::size_t cached_mapping_count = 1024;

  struct alignas(64) CachedMappingLine {
    std::atomic<std::uint64_t> cell;
  };
  struct Cells {
    std::atomic<std::uint64_t> views;
    std::atomic<std::uint64_t> writes;
  };

  struct Layout {
    std::atomic<std::uint32_t> subscriptions;  // a bit for each MechanismIndex
    std::atomic<std::uint32_t> overflowed;     // the socket had no room for an invalidation
    std::atomic<std::uint32_t> has_lock;
    std::atomic<std::uint64_t> acknowledged;  // the last invalidation that has been acted on
    std::array<CachedMappingLine, cached_mapping_count> cached_mappings;
    alignas(128) std::array<Cells, export_slots> cells;
  };

  static Result<os::Descriptor> make_file() noexcept {
    return os::sealed_memfd("pinyard-leases", sizeof(Layout));
  }
  static Result<LeaseTable> attach(int file) noexcept {
    auto mapping = os::map_sealed(file, sizeof(Layout), PROT_READ | PROT_WRITE);
    PINYARD_TRY(mapping);
    return LeaseTable{std::move(*mapping)};
  }

  // ---- For the borrower

  // False if the export has ended, or has 16 million leases already.
  [[nodiscard]] bool take(component::ExportId id, Use use, const ExportTable& exports) noexcept {
    auto& cell = cell_of(id, use);
    const std::uint64_t flag = use == Use::write ? unfenced : 0;
    std::uint64_t seen = cell.load();
    // Asking after each load keeps a late borrower from overwriting the slot's next export.
    do {
      if (!exports.is_live(id) || count_in(seen, id) == max_count) return false;
    } while (!cell.compare_exchange_weak(
        seen, ((count_in(seen, id) != 0 ? seen : tag_of(id)) + 1) | flag));
    if (exports.is_live(id)) [[likely]] {
      return true;
    }
    give_back(id, use);
    return false;
  }

  void give_back(component::ExportId id, Use use) noexcept {
    auto& cell = cell_of(id, use);
    std::uint64_t seen = cell.load();
    while (count_in(seen, id) != 0 && !cell.compare_exchange_weak(seen, seen - 1)) {
    }
  }

  // 0, or one lease of the export that is viewed through this cached mapping.
  std::atomic<std::uint64_t>& cached_mapping_cell(std::size_t index) const noexcept {
    return layout().cached_mappings[index].cell;
  }
  static std::uint64_t tag_of(component::ExportId id) noexcept {
    return id.serial << (count_bits + 1);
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

  // It has locked its byte of the export table, for as long as it may use a lease.
  void note_lock() noexcept { layout().has_lock.store(1); }

  // Whether an invalidation has been lost since the last call.
  bool take_overflow() noexcept { return layout().overflowed.exchange(0) != 0; }

  // ---- For the owner

  void note_overflow() const noexcept { layout().overflowed.store(1); }
  bool has_lock() const noexcept { return layout().has_lock.load() != 0; }
  bool views(component::ExportId id) const noexcept {
    return count_in(cell_of(id, Use::view).load(), id) != 0 ||
           count_in(cached_mapping_cell(id.slot % cached_mapping_count).load(), id) != 0;
  }
  // Use::write unless all the writes in progress are fenced; nothing if there are none.
  std::optional<Use> writes(component::ExportId id) const noexcept {
    const std::uint64_t cell = cell_of(id, Use::write).load();
    if (count_in(cell, id) == 0) return std::nullopt;
    return (cell & unfenced) != 0 ? Use::write : Use::fenced_write;
  }
  bool subscribed(MechanismIndex index) const noexcept {
    return (layout().subscriptions.load() >> index & 1U) != 0;
  }
  bool acknowledged(std::uint64_t invalidation) const noexcept {
    return layout().acknowledged.load() >= invalidation;
  }

 private:
  // A cell is the low bits of an export's serial, a flag, and its count of leases. So a View that
  // outlives its Export is not counted against the next export in that slot.
  static constexpr unsigned count_bits = 24;
  static constexpr std::uint64_t max_count = (std::uint64_t{1} << count_bits) - 1;
  static constexpr std::uint64_t unfenced = max_count + 1;

  static std::uint64_t count_in(std::uint64_t cell, component::ExportId id) noexcept {
    return (cell & ~(unfenced | max_count)) == tag_of(id) ? cell & max_count : 0;
  }

  std::atomic<std::uint64_t>& cell_of(component::ExportId id, Use use) const noexcept {
    Cells& cells = layout().cells[id.slot];
    return use == Use::view ? cells.views : cells.writes;
  }

  explicit LeaseTable(os::Mapping mapping) noexcept : mapping_{std::move(mapping)} {}
  Layout& layout() const noexcept { return *reinterpret_cast<Layout*>(mapping_.data()); }

  os::Mapping mapping_;
};

}  // namespace pinyard::share
