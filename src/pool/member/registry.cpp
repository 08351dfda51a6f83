#include "pool/member/registry.hpp"

#include "base/lifetime.hpp"
#include "os/membarrier.hpp"
#include "pool/member/name.hpp"
#include "settings/pool.hpp"

namespace pinyard::pool {
namespace {

constinit os::PerProcess<Registry> registries;

}  // namespace

Registry& registry() { return *registries; }
Registry* existing_registry() noexcept { return registries.existing(); }

std::uint64_t next_region_serial() noexcept {
  static constinit std::atomic<std::uint64_t> last{0};
  return ++last;
}

void Registry::add_shared(const SharedPool& pool) {
  const Lock lock{lookup};
  shared_pools[pool.extent.begin] = pool;
  for (RegionObserver* observer : observers) observer->regions_changed(shared_pools);
}

void Registry::remove_shared(std::uintptr_t extent) noexcept {
  const Lock lock{lookup};
  const auto ended = shared_pools.extract(extent);
  if (!ended) return;
  for (RegionObserver* observer : observers) {
    observer->regions_changed(shared_pools);
    if (ended.mapped().file_passed) observer->passed_region_ended(*ended.mapped().region);
  }
}

Result<void> Registry::enrol() {
  const Lock lock{enrolling_};
  if (enrolment_) return {};
  auto enrolment = checkpoints::Enrolment::create(*this);
  PINYARD_TRY(enrolment);
  enrolment_ = std::move(*enrolment);
  return {};
}

Result<void> Registry::start_listening(const Membership& membership) {
  if (!settings::pool_socket.get()) return {};
  const Lock lock{threads};
  if (listeners_.contains({&membership, Service::file})) return {};
  auto socket = os::Socket::open([&] {
    return os::listen_on(socket_name(membership.metadata.header().identity.id, membership.id));
  });
  PINYARD_TRY(socket);
  return add_listener({&membership, Service::file}, std::move(*socket), file_service(membership));
}

Result<void> Registry::answer_to_name(const Membership& membership, os::Socket name) {
  auto service = name_service(membership.file, name);
  const Lock lock{threads};
  return add_listener({&membership, Service::name}, std::move(name), std::move(service));
}

Result<void> Registry::add_listener(ListenerKey key, os::Socket socket,
                                    os::Listener::Options&& options) {
  AtScopeEnd undo{[&]() PINYARD_UNCHECKED_LOCKING {
    listeners_.erase(key);
    if (listeners_.empty()) loop_.reset();
  }};
  if (loop_ && loop_->lost()) {
    listeners_.clear();
    loop_.reset();
  }
  if (!loop_) PINYARD_TRY(loop_.emplace().open());
  const auto added = listeners_.try_emplace(key, *loop_, std::move(socket), std::move(options));
  PINYARD_TRY(added.first->second.start());
  PINYARD_TRY(start_loop());
  undo.dismiss();
  return {};
}

Result<void> Registry::start_loop() {
  if (!loop_ || paused) return {};
  return loop_->start("pinyard-pool", [loop = &*loop_] { loop->run(); });
}

void Registry::stop_listening(const Membership& membership) noexcept {
  const Lock lock{threads};
  listeners_.erase({&membership, Service::file});
  listeners_.erase({&membership, Service::name});
  if (listeners_.empty()) loop_.reset();
}

void Registry::suspend() noexcept {
  const Lock lock{threads};
  paused = true;
  if (loop_) loop_->stop();
  for (Pausable* thread : pausables) thread->stop();
}

Result<void> Registry::resume(bool restarted) {
  // A restored process may have lost its registration, on which its slots rely.
  if (restarted) os::register_membarrier(os::Barrier::machine);
  const Lock lock{threads};
  paused = false;
  for (Pausable* thread : pausables) PINYARD_TRY(thread->start());
  return start_loop();
}

}  // namespace pinyard::pool
