#include "pool/shared_region.hpp"

#include "os/pages.hpp"
#include "pool/alloc/clone.hpp"
#include "pool/member/registry.hpp"

namespace pinyard::pool {
namespace {

std::shared_ptr<Core> shared_pool_around(Range range) noexcept {
  Registry* const all = existing_registry();
  if (all == nullptr) return nullptr;
  const CriticalSection section;
  const Lock lock{all->lookup};
  auto found = all->shared_pools.upper_bound(range.begin);
  if (found == all->shared_pools.begin() || !(--found)->second.extent.contains(range))
    return nullptr;
  return found->second.core.lock();
}

}  // namespace

std::shared_ptr<const SharedRegion> find_shared_region(std::uintptr_t address,
                                                       std::size_t size) noexcept {
  const std::shared_ptr<Core> core = shared_pool_around(Range::of(address, size));
  if (!core) return nullptr;
  return {core, &core->region()};
}

void when_region_ends(const SharedRegion& region, std::function<void()> action) {
  const std::shared_ptr<Core> core = shared_pool_around(Range::of(region.extent, 1));
  PINYARD_ASSERT(core != nullptr);
  const Lock lock{core->mutex};
  core->end_callbacks.push_back(std::move(action));
}

void observe_regions(RegionObserver& observer) {
  Registry& all = registry();
  const Lock lock{all.lookup};
  all.observers.push_back(&observer);
  observer.regions_changed(all.shared_pools);
}

void stop_observing_regions(RegionObserver& observer) noexcept {
  Registry& all = *existing_registry();
  const Lock lock{all.lookup};
  std::erase(all.observers, &observer);
}

Result<os::Descriptor> pass_region_file(int file) {
  Registry& all = registry();
  const Lock lock{all.lookup};
  for (auto& [address, pool] : all.shared_pools) {
    if (pool.region->file.unchecked() != file || pool.region->file.lost()) continue;
    pool.file_passed = true;
    return os::duplicate(file);
  }
  return Error::literal(Errc::stale, "the owner has no such pool");
}

Result<void> keep_while_viewed(Range range) noexcept {
  const std::shared_ptr<Core> core = shared_pool_around(range);
  if (!core || range.empty()) return {};
  return retain_for_borrowers(*core, Range::of(range.begin - core->base(), range.size()));
}

void prefer_huge_pages(std::uintptr_t address, std::size_t size) noexcept {
  if (size < os::huge_page_size() / 2) return;
  if (const std::shared_ptr<Core> core = shared_pool_around(Range::of(address, size))) {
    core->collapser().collapse(Range::of(address, size).rounded_out(os::huge_page_size()));
  }
}

}  // namespace pinyard::pool
