#include "pool/member/registry.hpp"

#include "component/settings/pool.hpp"
#include "pool/member/thread_slots.hpp"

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

Result<void> Registry::start_listening(const Membership& membership) {
  if (!settings::pool_socket.get()) return {};
  const Lock lock{threads};
  if (!paused) PINYARD_TRY(listener_.start());
  Result<void> opened = guarded([&, listener = &listener_] { return listener->open(membership); });
  if (listener_.empty()) listener_.stop();
  return opened;
}

void Registry::stop_listening(int file) noexcept {
  const Lock lock{threads};
  listener_.close(file);
  if (listener_.empty()) listener_.stop();
}

void Registry::suspend() noexcept {
  const Lock lock{threads};
  paused = true;
  listener_.stop();
  for (Pausable* thread : pausables) thread->stop();
}

Result<void> Registry::resume(bool restarted) {
  // A restored process may have lost its registration, on which its slots rely.
  if (restarted) can_fence_others();
  const Lock lock{threads};
  paused = false;
  for (Pausable* thread : pausables) PINYARD_TRY(thread->start());
  return listener_.empty() ? Result<void>{} : listener_.start();
}

}  // namespace pinyard::pool
