// A signal handler may call exit(), which runs destructors on top of the interrupted call. They
// must not wait for a lock that this very thread holds, nor trust counts that it was changing. So
// while a critical section is open on the thread, they leave the pool as a crash would.
#pragma once

#include <atomic>

namespace pinyard::pool {

class CriticalSection {
 public:
  CriticalSection() noexcept { change(1); }
  CriticalSection(const CriticalSection&) = delete;
  CriticalSection& operator=(const CriticalSection&) = delete;
  ~CriticalSection() { change(-1); }

  [[nodiscard]] static int depth() noexcept { return depth_.load(std::memory_order_relaxed); }
  [[nodiscard]] static bool is_open() noexcept { return depth() != 0; }

 private:
  static void change(int step) noexcept {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    depth_.store(depth() + step, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  [[gnu::tls_model("initial-exec")]] static inline constinit thread_local std::atomic<int> depth_{
      0};
};

}  // namespace pinyard::pool
