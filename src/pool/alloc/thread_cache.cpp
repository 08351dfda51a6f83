#include "pool/alloc/thread_cache.hpp"

#include <pthread.h>

#include <memory>

#include "base/deadline.hpp"
#include "os/fork_handlers.hpp"
#include "os/futex.hpp"
#include "os/mapping.hpp"
#include "os/membarrier.hpp"
#include "pool/alloc/core.hpp"
#include "pool/member/registry.hpp"
#include "pool/member/thread_slots.hpp"

namespace pinyard::pool {
namespace {

constinit detail::PoolCache no_cache{};
constinit thread_local LocalCache* first_cache __attribute__((tls_model("initial-exec"))) = nullptr;
constinit std::atomic<std::uint64_t> last_generation{0};

std::int64_t blocks_counted(const LocalCache& cache) noexcept {
  std::int64_t blocks = cache.balance;
  for (const auto& size_class : cache.classes) blocks -= size_class.count;
  return blocks;
}

void leave_slot(const Core& core, LocalCache& cache) noexcept {
  if (cache.owner != 0) give_up_slot(core.metadata(), *cache.slot);
  cache.slot = &cache.no_slot;
  cache.owner = 0;
}

// Every slot is closed. Nothing if a thread is still inside the fast path.
std::optional<std::int64_t> gather_counts(const Core& core) noexcept {
  std::int64_t blocks = 0;
  for (const auto& entry : core.caches) {
    if (!has_left(*entry->cache->slot)) return std::nullopt;
    blocks += blocks_counted(*entry->cache);
  }
  return blocks;
}

void unmap_cache(LocalCache* cache) noexcept {
  if (detail::current_pool_cache == cache) detail::current_pool_cache = &no_cache;
  ::munmap(cache, sizeof(LocalCache));
}

// Its pool has ended, or a fork wiped it. Pairs with detach_caches(), which is done with it then.
bool is_detached(const LocalCache& cache) noexcept {
  return cache.pool.load(std::memory_order_acquire) == nullptr;
}

void unmap_detached_caches() noexcept {
  for (LocalCache** link = &first_cache; *link != nullptr;) {
    if (is_detached(**link)) {
      unmap_cache(std::exchange(*link, (*link)->next));
    } else {
      link = &(*link)->next;
    }
  }
}

void unregister_cache(LocalCache& cache) noexcept {
  const Lock lock{registry().cache_lifetimes};
  if (is_detached(cache)) return;
  Core& core = core_of(*cache.pool.load(std::memory_order_relaxed));
  if (!core.caches_closed) core.count_blocks(nullptr, blocks_counted(cache));
  leave_slot(core, cache);
  std::erase_if(core.caches, [&](const auto& entry) { return entry.get() == cache.entry; });
}

void end_thread_caches(void* /*unused*/) noexcept {
  const CriticalSection section;
  while (LocalCache* const cache = first_cache) {
    first_cache = cache->next;
    if (!is_detached(*cache)) unregister_cache(*cache);
    unmap_cache(cache);
  }
}

// For emulators, which accept MADV_WIPEONFORK and ignore it.
void forget_thread_caches() noexcept {
  first_cache = nullptr;
  detail::current_pool_cache = &no_cache;
}

constinit pthread_once_t hooks_once = PTHREAD_ONCE_INIT;
constinit pthread_key_t thread_end_key{};
constinit bool hooks_work = false;

bool watch_thread_end() noexcept {
  ::pthread_once(&hooks_once, [] {
    hooks_work = ::pthread_key_create(&thread_end_key, end_thread_caches) == 0;
    static constexpr os::ForkHandlers handlers{.child = forget_thread_caches};
    os::set_fork_handlers(os::ForkStep::thread_caches, handlers);
  });
  return hooks_work && ::pthread_setspecific(thread_end_key, &no_cache) == 0;
}

Result<LocalCache*> register_cache(Core& core) {
  auto pages = os::Mapping::create({.size = sizeof(LocalCache)});
  PINYARD_TRY(pages);
  (void)::madvise(pages->data(), pages->size(), MADV_WIPEONFORK);
  // Not value-initialised: the stacks stay untouched until they are used.
  auto* const cache = new (pages->data()) LocalCache;
  cache->slot = &cache->no_slot;
  cache->held = core.membership().id;
  cache->classes = {};
  cache->pool.store(&core, std::memory_order_relaxed);

  auto entry = std::make_unique<CacheEntry>();
  entry->cache = cache;
  cache->entry = entry.get();
  for (unsigned size_class = 0; size_class < class_count; ++size_class)
    forget_slabs(*cache, size_class);
  const Lock lock{registry().cache_lifetimes};
  core.caches.push_back(std::move(entry));
  pages->release();
  return cache;
}

}  // namespace

LocalCache* find_other_cache(const detail::PoolBase& pool) noexcept {
  LocalCache* cache = first_cache;
  while (cache != nullptr && cache->pool.load(std::memory_order_relaxed) != &pool) {
    cache = cache->next;
  }
  if (cache != nullptr && !cache->fences) detail::current_pool_cache = cache;
  return cache;
}

LocalCache* make_cache(Core& core) noexcept {
  const CriticalSection section;
  unmap_detached_caches();
  if (!watch_thread_end()) return nullptr;
  LocalCache* const cache = guarded([&] { return register_cache(core); }).value_or(nullptr);
  if (cache != nullptr) {
    cache->next = std::exchange(first_cache, cache);
    find_slot(core, *cache);
  }
  return cache;
}

bool find_slot(Core& core, LocalCache& cache) noexcept {
  ThreadSlot* const slot = claim_slot(core.metadata(), core.membership().id, core.base());
  if (slot == nullptr) return false;
  cache.slot = slot;
  cache.owner = owner_number(core.metadata(), *slot);
  cache.fences = has_own_fences(*slot);
  detail::current_pool_cache = cache.fences ? &no_cache : &cache;
  return true;
}

void forget_slabs(LocalCache& cache, unsigned size_class) noexcept {
  CacheEntry& entry = *cache.entry;
  detail::PoolCache::SizeClass& own = cache.classes[size_class];
  const std::size_t size = shapes[size_class].block_size;
  cache.balance -= own.count;
  entry.idle_bytes -= (own.limit + std::exchange(entry.overflowed[size_class], 0)) * size;
  entry.owned_bytes -= std::exchange(entry.slab_lists[size_class], {}).blocks() * size;
  own = {.origin = ++last_generation * (detail::PoolCache::origin_mask + 1) + size_class};
}

std::optional<std::int64_t> close_caches(Core& core) noexcept {
  const CriticalSection section;
  const LocalCache* const own = find_cache(core);
  // A signal handler has interrupted this thread's fast path, which will never go on.
  if (own != nullptr && own->slot->busy.load(std::memory_order_relaxed) != 0) return std::nullopt;
  bool needs_barrier = false;
  {
    const Lock lock{registry().cache_lifetimes};
    for (const auto& entry : core.caches) {
      const LocalCache& cache = *entry->cache;
      close_slot(*cache.slot);
      needs_barrier |= &cache != own && cache.owner != 0 && !cache.fences;
    }
  }
  if (needs_barrier && !os::membarrier(os::Barrier::machine)) return std::nullopt;

  // A thread that was preempted inside needs only its next turn on a CPU. Other pools go on
  // meanwhile.
  for (const Deadline deadline{std::chrono::seconds{30}}; !deadline.passed();) {
    {
      const Lock lock{registry().cache_lifetimes};
      if (const std::optional<std::int64_t> blocks = gather_counts(core)) {
        core.caches_closed = true;
        return blocks;
      }
    }
    os::sleep_for(std::chrono::microseconds{100});
  }
  return std::nullopt;
}

void detach_caches(Core& core) noexcept {
  {
    const Lock lock{registry().cache_lifetimes};
    for (const auto& entry : core.caches) {
      leave_slot(core, *entry->cache);
      entry->cache->pool.store(nullptr, std::memory_order_release);
    }
    core.caches.clear();
  }
  unmap_detached_caches();
}

}  // namespace pinyard::pool

namespace pinyard::detail {

constinit __thread PoolCache* current_pool_cache __attribute__((tls_model("initial-exec"))) =
    &pool::no_cache;

}  // namespace pinyard::detail
