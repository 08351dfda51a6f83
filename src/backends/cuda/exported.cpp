#include "backends/cuda/exported.hpp"

#include "backends/cuda/context.hpp"
#include "backends/cuda/payload.hpp"
#include "os/fork.hpp"

namespace pinyard::cuda {
namespace {

// More than one, so that freed allocations are found faster than new ones are added.
constexpr std::size_t checks_per_export = 16;

constinit os::PerProcess<Exported> exported_allocations;

Result<CUipcMemHandle> make_memory_handle(const Allocation& allocation) noexcept {
  CUipcMemHandle handle = {};
  if (allocation.first.origin != Origin::plain) return handle;
  auto scope = ContextScope::enter(allocation.first.context);
  PINYARD_TRY(scope);
  const CUresult code = cu().cuIpcGetMemHandle(&handle, allocation.range.begin);
  if (code == CUDA_SUCCESS) return handle;
  if (code != CUDA_ERROR_INVALID_VALUE) return driver_failure(code, "cuIpcGetMemHandle");
  return fail_native(Errc::unsupported, code,
                     "the driver will not export this GPU memory; if it is another process's, "
                     "only that one can share it");
}

}  // namespace

Exported& Exported::instance() { return *exported_allocations; }

void Exported::announce_freed(std::uintptr_t base) noexcept {
  Exported* self = exported_allocations.existing();
  if (self == nullptr) return;
  const Lock lock{self->mutex_};
  if (const auto entry = self->known_.find(base); entry != self->known_.end()) self->drop(entry);
}

void Exported::subscribe(component::Subscribers& subscribers) {
  const Lock lock{mutex_};
  subscribers_.push_back(&subscribers);
}

void Exported::unsubscribe(component::Subscribers& subscribers) noexcept {
  const Lock lock{mutex_};
  std::erase(subscribers_, &subscribers);
}

Result<CUipcMemHandle> Exported::add(const Allocation& allocation) {
  const Lock lock{mutex_};
  if (const auto entry = known_.find(allocation.range.begin); entry != known_.end()) {
    if (entry->second.first_id == allocation.first.id) return entry->second.handle;
    drop(entry);
  }
  drop_some_freed();
  auto handle = make_memory_handle(allocation);
  if (handle) known_.emplace(allocation.range.begin, Known{allocation.first.id, *handle});
  return handle;
}

Exported::Entry Exported::drop(Entry entry) noexcept {
  const component::CacheKey key = cache_key_of(entry->first, entry->second.first_id);
  for (component::Subscribers* subscribers : subscribers_) subscribers->notify(key);
  return known_.erase(entry);
}

void Exported::drop_some_freed() noexcept {
  auto entry = known_.lower_bound(next_to_check_);
  for (auto left = std::min(checks_per_export, known_.size()); left > 0; --left) {
    if (entry == known_.end()) entry = known_.begin();
    entry = buffer_id(entry->first) == entry->second.first_id ? std::next(entry) : drop(entry);
  }
  next_to_check_ = entry == known_.end() ? 0 : entry->first;
}

}  // namespace pinyard::cuda
