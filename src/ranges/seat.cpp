#include "ranges/seat.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <optional>

#include <pinyard/detail/lookup.hpp>

#include "ranges/fence.hpp"

namespace pinyard::inline v1::detail {
constinit thread_local std::uint32_t thread_seat = 0;
}

namespace pinyard::ranges {
namespace {

constinit std::array<std::atomic<bool>, detail::Lookup::seats> seat_taken{};
[[gnu::tls_model("initial-exec")]] constinit thread_local std::uint32_t own_seat = 0;

void leave_seat(void* taken) {
  own_seat = detail::thread_seat = 0;
  // Pairs with the exchange in take_seat(): the next thread sees the lanes as this one left them.
  static_cast<std::atomic<bool>*>(taken)->store(false, std::memory_order_release);
}

// A key's destructor runs after those of thread_local objects, which may still use a cache.
constinit std::optional<pthread_key_t> exit_key;

void make_exit_key() noexcept {
  if (pthread_key_t key{}; pthread_key_create(&key, leave_seat) == 0) exit_key = key;
}

}  // namespace

std::uint32_t current_seat() noexcept { return own_seat; }

std::uint32_t take_seat() noexcept {
  static pthread_once_t once = PTHREAD_ONCE_INIT;  // unlike a static's guard, it survives a fork
  pthread_once(&once, make_exit_key);
  for (std::uint32_t seat = 1; exit_key && own_seat == 0 && seat < seat_taken.size(); ++seat) {
    std::atomic<bool>& taken = seat_taken[seat];
    if (taken.load(std::memory_order_relaxed) || taken.exchange(true, std::memory_order_acquire)) {
      continue;
    }
    if (pthread_setspecific(*exit_key, &taken) != 0) {
      leave_seat(&taken);
      break;
    }
    own_seat = seat;
    detail::thread_seat = light_fence_is_free() ? seat : 0;
  }
  return own_seat;
}

}  // namespace pinyard::ranges
