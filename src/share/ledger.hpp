// The owner's private record of its loans. The service thread serves from this, never from what a
// borrower says.
#pragma once

#include <memory>
#include <vector>

#include "base/mutex.hpp"
#include "share/export_table.hpp"
#include "share/handle.hpp"

namespace pinyard::share {

struct LoanRecord {
  struct Carried {
    MechanismIndex mechanism;
    std::unique_ptr<component::Offer> offer;
  };

  component::Offer* offer_of(MechanismIndex mechanism) const noexcept;

  component::ExportId id;
  component::Lent lent;
  std::vector<Carried> offers;
  std::vector<std::byte> handle;
};

class Ledger {
 public:
  static constexpr std::uint32_t probe_slot = 0;  // the first loan gets it

  explicit Ledger(ExportTable& table) noexcept;

  // Gives the record its id, and begins the loan. The record must stay in place until remove().
  Result<void> add(LoanRecord& record);
  // Waits for a visit() in progress. The slot stays taken, so its leases can still be counted.
  void end(const LoanRecord& record) noexcept;
  void remove(const LoanRecord& record) noexcept;
  // Ends every loan but the probe's. Copies of one checkpoint then give out different serials.
  void restart() noexcept;

  // The loan cannot end during `action`, which gets null if it has. `id` is unchecked input.
  template <class Action>
  auto visit(component::ExportId id, Action action) {
    const Lock lock{mutex_};
    const LoanRecord* record = id.slot < lasting_.size() ? lasting_[id.slot] : nullptr;
    return action(record != nullptr && record->id.serial == id.serial ? record : nullptr);
  }

 private:
  void end_slot(std::uint32_t slot) noexcept PINYARD_REQUIRES(mutex_);

  ExportTable& table_;
  Mutex mutex_;
  std::vector<const LoanRecord*> lasting_ PINYARD_GUARDED_BY(mutex_);  // by slot
  std::vector<std::uint32_t> free_slots_ PINYARD_GUARDED_BY(mutex_);   // has room for every slot
  std::uint64_t last_serial_ PINYARD_GUARDED_BY(mutex_);
};

}  // namespace pinyard::share
