// The owner's private record of its exports. The service thread serves from this, never from what a
// borrower says.
#pragma once

#include <memory>
#include <vector>

#include "base/mutex.hpp"
#include "share/protocol/export_table.hpp"
#include "share/protocol/handle.hpp"

namespace pinyard::share {

struct ExportRecord {
  struct Carried {
    MechanismIndex mechanism;
    std::unique_ptr<component::Offer> offer;
  };

  component::Offer* offer_of(MechanismIndex mechanism) const noexcept;

  component::ExportId id;
  component::ExportedBuffer exported;
  std::vector<Carried> offers;
  std::vector<std::byte> handle;
};

class ExportRegistry {
 public:
  static constexpr std::uint32_t probe_slot = 0;  // the first export gets it

  explicit ExportRegistry(ExportTable& table) noexcept;

  // Gives the record its id, and begins the export. The record must stay in place until remove().
  Result<void> add(ExportRecord& record);
  // Waits for a visit() in progress. The slot stays taken, so its leases can still be counted.
  void end(const ExportRecord& record) noexcept;
  void remove(const ExportRecord& record) noexcept;
  // Ends every export but the probe's. Copies of one checkpoint then give out different serials.
  void restart() noexcept;

  // The export cannot end during `action`, which gets null if it has. `id` is unchecked input.
  template <class Action>
  auto visit(component::ExportId id, Action action) {
    const Lock lock{mutex_};
    const ExportRecord* record = id.slot < live_.size() ? live_[id.slot] : nullptr;
    return action(record != nullptr && record->id.serial == id.serial ? record : nullptr);
  }

 private:
  void end_slot(std::uint32_t slot) noexcept PINYARD_REQUIRES(mutex_);

  ExportTable& table_;
  Mutex mutex_;
  std::vector<const ExportRecord*> live_ PINYARD_GUARDED_BY(mutex_);  // by slot
  std::vector<std::uint32_t> free_slots_ PINYARD_GUARDED_BY(mutex_);  // has room for every slot
  std::uint64_t last_serial_ PINYARD_GUARDED_BY(mutex_);
};

}  // namespace pinyard::share
