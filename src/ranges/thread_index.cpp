#include "ranges/thread_index.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <optional>

#include <pinyard/detail/lookup.hpp>

#include "ranges/fence.hpp"

namespace pinyard::detail {
constinit thread_local std::uint32_t thread_index = 0;
constinit thread_local Hazards* recent_hazards = nullptr;
}  // namespace pinyard::detail

namespace pinyard::ranges {
namespace {

constinit std::array<std::atomic<bool>, detail::Lookup::max_threads> index_taken{};
[[gnu::tls_model("initial-exec")]] constinit thread_local std::uint32_t own_index = 0;

void free_thread_index(void* taken) {
  own_index = detail::thread_index = 0;
  detail::recent_hazards = nullptr;
  // Pairs with the exchange in take_thread_index(): the next thread sees the slots as they are.
  static_cast<std::atomic<bool>*>(taken)->store(false, std::memory_order_release);
}

// A key's destructor runs after those of thread_local objects, which may still use a cache.
constinit std::optional<pthread_key_t> exit_key;

void make_exit_key() noexcept {
  if (pthread_key_t key{}; pthread_key_create(&key, free_thread_index) == 0) exit_key = key;
}

}  // namespace

std::uint32_t current_thread_index() noexcept { return own_index; }

std::uint32_t take_thread_index() noexcept {
  static pthread_once_t once = PTHREAD_ONCE_INIT;  // unlike a static's guard, it survives a fork
  pthread_once(&once, make_exit_key);
  for (std::uint32_t index = 1; exit_key && own_index == 0 && index < index_taken.size(); ++index) {
    std::atomic<bool>& taken = index_taken[index];
    if (taken.load(std::memory_order_relaxed) || taken.exchange(true, std::memory_order_acquire)) {
      continue;
    }
    if (pthread_setspecific(*exit_key, &taken) != 0) {
      free_thread_index(&taken);
      break;
    }
    own_index = index;
    detail::thread_index = light_fence_is_free() ? index : 0;
  }
  return own_index;
}

}  // namespace pinyard::ranges
