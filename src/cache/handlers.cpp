#include "cache/handlers.hpp"

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

#include "cache/cache_list.hpp"
#include "os/fork_exclusion.hpp"
#include "os/fork_handlers.hpp"
#include "watch/hooks/libc_code.hpp"
#include "watch/watch.hpp"

namespace pinyard::cache {
namespace {

constinit std::atomic<bool> exiting{false};

void note_exit() noexcept {
  if (!exiting.exchange(true)) watch::stop_janitor_for_exit();
}

// Handlers cannot be removed, so their number is bounded. A driver starts with its first caches.
bool take_renewal(const void* driver) noexcept {
  constexpr unsigned renewals_for_each_driver = 16;
  struct Renewals {
    std::atomic<const void*> driver{nullptr};
    std::atomic<unsigned> count{0};
  };
  static constinit std::array<Renewals, 64> renewals{};
  for (Renewals& each : renewals) {
    const void* known = nullptr;
    if (each.driver.compare_exchange_strong(known, driver) || known == driver) {
      return each.count.load() < renewals_for_each_driver && ++each.count > 0;
    }
  }
  return false;
}

}  // namespace

void renew_handlers(const void* driver) noexcept {
  if (!take_renewal(driver)) return;
  os::run_first_at_fork(evict_before_fork);
  watch::never_unload();
  const os::ForkExclusion exclusion;
  std::atexit(note_exit);
}

void keep_for_ever(std::unique_ptr<detail::UntypedRegistrar> registrar) noexcept {
  struct Kept {
    detail::UntypedRegistrar* registrar;
    Kept* next;
  };
  static constinit std::atomic<Kept*> newest{nullptr};
  detail::UntypedRegistrar* released = registrar.release();
  if (auto* kept = new (std::nothrow) Kept{released, nullptr}) kept->next = newest.exchange(kept);
}

bool is_exiting() noexcept { return exiting.load(); }

}  // namespace pinyard::cache
