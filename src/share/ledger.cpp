#include "share/ledger.hpp"

#include "os/identity.hpp"

namespace pinyard::share {
namespace {

// Low enough never to wrap to 0.
std::uint64_t random_serial() noexcept { return os::random_word() >> 1U; }

}  // namespace

component::Offer* LoanRecord::offer_of(MechanismIndex mechanism) const noexcept {
  for (const Carried& carried : offers) {
    if (carried.mechanism == mechanism) return carried.offer.get();
  }
  return nullptr;
}

Ledger::Ledger(ExportTable& table) noexcept : table_{table}, last_serial_{random_serial()} {}

Result<void> Ledger::add(LoanRecord& record) {
  const Lock lock{mutex_};
  if (free_slots_.empty()) {
    if (lasting_.size() == export_slots) {
      return fail(Errc::exhausted, "an endpoint holds ", export_slots - 1,
                  " exports at most; reset some, or share larger buffers");
    }
    if (free_slots_.capacity() <= lasting_.size()) free_slots_.reserve(2 * lasting_.size() + 1);
    lasting_.push_back(nullptr);
    free_slots_.push_back(static_cast<std::uint32_t>(lasting_.size() - 1));
  }
  record.id = {++last_serial_, free_slots_.back()};
  free_slots_.pop_back();
  lasting_[record.id.slot] = &record;
  table_.begin(record.id);
  return {};
}

void Ledger::end_slot(std::uint32_t slot) noexcept {
  if (std::exchange(lasting_[slot], nullptr) != nullptr) table_.end(slot);
}

void Ledger::end(const LoanRecord& record) noexcept {
  const Lock lock{mutex_};
  end_slot(record.id.slot);
}

void Ledger::remove(const LoanRecord& record) noexcept {
  const Lock lock{mutex_};
  end_slot(record.id.slot);
  free_slots_.push_back(record.id.slot);
}

void Ledger::restart() noexcept {
  const Lock lock{mutex_};
  for (std::uint32_t slot = probe_slot + 1; slot < lasting_.size(); ++slot) end_slot(slot);
  last_serial_ = random_serial();
}

}  // namespace pinyard::share
