#include "share/owner/export_registry.hpp"

#include "os/identity.hpp"

namespace pinyard::share {
namespace {

// Low enough never to wrap to 0.
std::uint64_t random_serial() noexcept { return os::random_word() >> 1U; }

}  // namespace

component::Offer* ExportRecord::offer_of(MechanismIndex mechanism) const noexcept {
  for (const Carried& carried : offers) {
    if (carried.mechanism == mechanism) return carried.offer.get();
  }
  return nullptr;
}

ExportRegistry::ExportRegistry(ExportTable& table) noexcept
    : table_{table}, last_serial_{random_serial()} {}

Result<void> ExportRegistry::add(ExportRecord& record) {
  const Lock lock{mutex_};
  if (free_slots_.empty()) {
    if (live_.size() == export_slots) {
      return fail(Errc::exhausted, "an endpoint holds ", export_slots - 1,
                  " exports at most; reset some, or share larger buffers");
    }
    if (free_slots_.capacity() <= live_.size()) free_slots_.reserve(2 * live_.size() + 1);
    live_.push_back(nullptr);
    free_slots_.push_back(static_cast<std::uint32_t>(live_.size() - 1));
  }
  record.id = {++last_serial_, free_slots_.back()};
  free_slots_.pop_back();
  live_[record.id.slot] = &record;
  table_.begin(record.id);
  return {};
}

void ExportRegistry::end_slot(std::uint32_t slot) noexcept {
  if (std::exchange(live_[slot], nullptr) != nullptr) table_.end(slot);
}

void ExportRegistry::end(const ExportRecord& record) noexcept {
  const Lock lock{mutex_};
  end_slot(record.id.slot);
}

void ExportRegistry::remove(const ExportRecord& record) noexcept {
  const Lock lock{mutex_};
  end_slot(record.id.slot);
  free_slots_.push_back(record.id.slot);
}

void ExportRegistry::restart() noexcept {
  const Lock lock{mutex_};
  for (std::uint32_t slot = probe_slot + 1; slot < live_.size(); ++slot) end_slot(slot);
  last_serial_ = random_serial();
}

}  // namespace pinyard::share
