#include "cache/cache_list.hpp"

#include <algorithm>
#include <map>

#include "base/mutex.hpp"
#include "cache/core.hpp"
#include "os/fork.hpp"
#include "settings/cache.hpp"
#include "watch/watch.hpp"

namespace pinyard::cache {
namespace {

class CacheList final : public watch::Listener {
 public:
  void add(const std::shared_ptr<Core>& core) {
    const Lock lock(mutex_);
    cores_.emplace(core.get(), core);
  }

  void remove(const Core& core) noexcept {
    const Lock lock(mutex_);
    if (const auto found = cores_.find(&core); found != cores_.end()) cores_.erase(found);
  }

  // With no lock held, so `visit` may call a registrar, and that may make or end caches.
  template <class Visit>
  void for_each(Visit&& visit) noexcept {
    for (std::shared_ptr<Core> core = next_after(nullptr); core; core = next_after(core.get())) {
      visit(*core);
    }
  }

  // A core that is being destroyed is whole until it has been removed.
  void lost(Range pages) noexcept override {
    const Lock lock(mutex_);
    for (const auto& entry : cores_) entry.first->note_loss(pages);
  }

  void clean_up() noexcept override {
    for_each([](Core& core) { core.clean_up(); });
  }

  void before_unmap() noexcept override {
    for_each([](Core& core) { core.unpin_before_unmap(); });
  }

  bool uses(Range pages) noexcept override {
    const Lock lock(mutex_);
    return std::ranges::any_of(cores_, [&](const auto& entry) { return entry.first->uses(pages); });
  }

 private:
  std::shared_ptr<Core> next_after(const Core* previous) noexcept {
    const Lock lock(mutex_);
    for (auto next = cores_.upper_bound(previous); next != cores_.end(); ++next) {
      if (std::shared_ptr<Core> core = next->second.lock()) return core;
    }
    return nullptr;
  }

  Mutex mutex_;
  std::map<Core*, std::weak_ptr<Core>, std::less<>> cores_ PINYARD_GUARDED_BY(mutex_);
};

constinit os::PerProcess<CacheList> cache_list;

}  // namespace

Result<detail::Gate> subscribe_caches(Watch mode) { return watch::subscribe(*cache_list, mode); }

void evict_before_fork() noexcept {
  CacheList* caches = cache_list.existing();
  if (caches == nullptr || !settings::cache_evict_on_fork.get()) return;
  caches->for_each([](Core& core) { core.evict_for_fork(); });
}

void add_to_cache_list(const std::shared_ptr<Core>& core) { cache_list->add(core); }

void remove_from_cache_list(const Core& core) noexcept { cache_list->remove(core); }

bool make_room_in_same_name(const Core& core, std::size_t entries) noexcept {
  bool relieved = false;
  if (core.name().empty()) return relieved;
  cache_list->for_each([&](Core& other) {
    if (&other != &core && other.name() == core.name()) relieved |= other.free_entries(entries);
  });
  return relieved;
}

}  // namespace pinyard::cache
