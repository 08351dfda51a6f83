#include "pool/registry.hpp"

#include "component/settings/pool.hpp"
#include "pool/channel/notifier.hpp"
#include "pool/heap/seats.hpp"

namespace pinyard::pool {
namespace {

constinit os::PerProcess<Registry> registries;

}  // namespace

Registry& registry() { return *registries; }
Registry* existing_registry() noexcept { return registries.existing(); }

Result<void> Registry::enrol() {
  const Lock lock{enrolling_};
  if (enrolment_) return {};
  auto enrolment = component::Enrolment::create(*this);
  PINYARD_TRY(enrolment);
  enrolment_ = std::move(*enrolment);
  return {};
}

Result<void> Registry::open_door(const Membership& membership) {
  if (!settings::pool_socket.get()) return {};
  const Lock lock{threads};
  if (!paused) PINYARD_TRY(doors_.start());
  Result<void> opened = guarded([&, doors = &doors_] { return doors->open(membership); });
  if (doors_.empty()) doors_.stop();
  return opened;
}

void Registry::close_door(int file) noexcept {
  const Lock lock{threads};
  doors_.close(file);
  if (doors_.empty()) doors_.stop();
}

void Registry::suspend() noexcept {
  const Lock lock{threads};
  paused = true;
  doors_.stop();
  for (Notifier* notifier : notifiers) notifier->stop();
}

Result<void> Registry::resume(bool restarted) {
  // A restored process may have lost its registration, on which its seats rely.
  if (restarted) can_fence_others();
  const Lock lock{threads};
  paused = false;
  for (Notifier* notifier : notifiers) PINYARD_TRY(notifier->start());
  return doors_.empty() ? Result<void>{} : doors_.start();
}

}  // namespace pinyard::pool
