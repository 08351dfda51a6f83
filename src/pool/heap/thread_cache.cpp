#include "pool/heap/thread_cache.hpp"

#include <pthread.h>

#include <memory>
#include <numeric>
#include <thread>

#include "os/mapping.hpp"
#include "pool/core.hpp"
#include "pool/heap/seats.hpp"
#include "pool/registry.hpp"

namespace pinyard::pool {
namespace {

constinit detail::PoolCache no_cache{};
constinit thread_local LocalCache* first_cache __attribute__((tls_model("initial-exec"))) = nullptr;
constinit std::atomic<std::uint64_t> last_tenure{0};

std::int64_t blocks_counted(const LocalCache& cache) noexcept {
  return cache.balance - std::accumulate(cache.counts.begin(), cache.counts.end(), std::int64_t{0});
}

void leave_seat(LocalCache& cache) noexcept {
  if (cache.owner != 0) give_up_seat(*cache.seat);
  cache.seat = &cache.no_seat;
  cache.owner = 0;
}

void unmap_cache(LocalCache* cache) noexcept {
  if (detail::current_pool_cache == cache) detail::current_pool_cache = &no_cache;
  ::munmap(cache, sizeof(LocalCache));
}

// Its pool has ended, or a fork wiped it. Pairs with dismiss_caches(), which is done with it then.
bool is_dismissed(const LocalCache& cache) noexcept {
  return cache.pool.load(std::memory_order_acquire) == nullptr;
}

void unmap_dismissed_caches() noexcept {
  for (LocalCache** link = &first_cache; *link != nullptr;) {
    if (is_dismissed(**link)) {
      unmap_cache(std::exchange(*link, (*link)->next));
    } else {
      link = &(*link)->next;
    }
  }
}

void check_out(LocalCache& cache) noexcept {
  const Lock lock{registry().tenancy};
  if (is_dismissed(cache)) return;
  Core& core = core_of(*cache.pool.load(std::memory_order_relaxed));
  if (!core.caches_closed) core.count_blocks(nullptr, blocks_counted(cache));
  leave_seat(cache);
  std::erase_if(core.tenants, [&](const auto& tenant) { return tenant.get() == cache.tenant; });
}

void end_thread_caches(void* /*unused*/) noexcept {
  while (LocalCache* const cache = first_cache) {
    first_cache = cache->next;
    if (!is_dismissed(*cache)) check_out(*cache);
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
    hooks_work = ::pthread_key_create(&thread_end_key, end_thread_caches) == 0 &&
                 ::pthread_atfork(nullptr, nullptr, forget_thread_caches) == 0;
  });
  return hooks_work && ::pthread_setspecific(thread_end_key, &no_cache) == 0;
}

Result<LocalCache*> check_in(Core& core) {
  auto pages = os::Mapping::create({.size = sizeof(LocalCache)});
  PINYARD_TRY(pages);
  (void)::madvise(pages->data(), pages->size(), MADV_WIPEONFORK);
  // Not value-initialised: the stacks stay untouched until they are used.
  auto* const cache = new (pages->data()) LocalCache;
  cache->seat = &cache->no_seat;
  cache->held = core.membership().id;
  cache->counts = {};
  cache->pool.store(&core, std::memory_order_relaxed);

  auto tenant = std::make_unique<Tenant>();
  tenant->cache = cache;
  cache->tenant = tenant.get();
  const Lock lock{registry().tenancy};
  core.tenants.push_back(std::move(tenant));
  pages->release();
  return cache;
}

}  // namespace

LocalCache* find_other_cache(const detail::PoolFront& pool) noexcept {
  LocalCache* cache = first_cache;
  while (cache != nullptr && cache->pool.load(std::memory_order_relaxed) != &pool) {
    cache = cache->next;
  }
  if (cache != nullptr && !cache->fences) detail::current_pool_cache = cache;
  return cache;
}

LocalCache* make_cache(Core& core) noexcept {
  unmap_dismissed_caches();
  if (!watch_thread_end()) return nullptr;
  LocalCache* const cache = guarded([&] { return check_in(core); }).value_or(nullptr);
  if (cache != nullptr) {
    cache->next = std::exchange(first_cache, cache);
    reseat(core, *cache);
  }
  return cache;
}

bool reseat(Core& core, LocalCache& cache) noexcept {
  for (unsigned size_class = 0; size_class < class_count; ++size_class) {
    cache.drop_stack(size_class);
    cache.tenant->stocks[size_class] = {};
  }
  leave_seat(cache);
  cache.tenure = ++last_tenure << 8;
  Seat* const seat = claim_seat(core.books(), core.membership().id);
  if (seat == nullptr) return false;
  cache.seat = seat;
  cache.owner = static_cast<std::uint16_t>(seat - core.books().all_seats().data() + 1);
  cache.fences = has_own_fences(*seat);
  detail::current_pool_cache = cache.fences ? &no_cache : &cache;
  return true;
}

std::optional<std::int64_t> close_caches(Core& core) noexcept {
  const LocalCache* const own = find_cache(core);
  const Lock lock{registry().tenancy};
  core.caches_closed = true;
  bool needs_barrier = false;
  for (const auto& tenant : core.tenants) {
    const LocalCache& cache = *tenant->cache;
    close_seat(*cache.seat);
    needs_barrier |= &cache != own && cache.owner != 0 && !cache.fences;
  }
  if (needs_barrier && !fence_others()) return std::nullopt;

  std::int64_t blocks = 0;
  for (const auto& tenant : core.tenants) {
    const LocalCache& cache = *tenant->cache;
    if (&cache != own && !leaves_within(*cache.seat, std::chrono::seconds{30})) return std::nullopt;
    blocks += blocks_counted(cache);
  }
  return blocks;
}

void dismiss_caches(Core& core) noexcept {
  {
    const Lock lock{registry().tenancy};
    for (const auto& tenant : core.tenants) {
      leave_seat(*tenant->cache);
      tenant->cache->pool.store(nullptr, std::memory_order_release);
    }
    core.tenants.clear();
  }
  unmap_dismissed_caches();
}

}  // namespace pinyard::pool

namespace pinyard::inline v1::detail {

constinit __thread PoolCache* current_pool_cache __attribute__((tls_model("initial-exec"))) =
    &pool::no_cache;

}  // namespace pinyard::inline v1::detail
