// A ring's table of fixed buffers, and which of its slots are vacant. Not part of the interface.
#pragma once

#include <liburing.h>
#include <sys/uio.h>
#include <sys/utsname.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <numeric>
#include <thread>

namespace pinyard::detail {

class UringTable {
 public:
  static constexpr unsigned max_slots = 16384;

  // Takes over the table that `ring` has just been given. Its first `taken` slots are not vacant.
  UringTable(const io_uring& ring, unsigned slots, unsigned taken) noexcept
      : slots_(slots), vacancies_(slots - taken) {
    std::iota(stack_.rend() - (slots - taken), stack_.rend(), static_cast<std::uint16_t>(taken));
    ring_.ring_fd = ring.ring_fd;
  }
  UringTable(const UringTable&) = delete;
  UringTable& operator=(const UringTable&) = delete;
  ~UringTable() { io_uring_unregister_buffers(&ring_); }

  [[nodiscard]] unsigned slots() const noexcept { return slots_; }

  // The slot, or -errno. -ENOSPC: none is vacant. -EEXIST: the ring belongs to another thread.
  int fill(const iovec& pages) {
    if (!clear_postponed()) return -EEXIST;
    const int slot = take_vacant();
    if (slot < 0) return -ENOSPC;
    int status = update(slot, pages);
    while (status == -ENOMEM && await_credit()) status = update(slot, pages);
    if (status >= 0) return slot;
    add_vacant(slot);
    return status;
  }

  // Postponed if the ring belongs to another thread.
  void clear(int slot) {
    if (unpin(slot)) return add_vacant(slot);
    const std::lock_guard lock(mutex_);
    stack_[max_slots - ++postponed_] = static_cast<std::uint16_t>(slot);
  }

  [[nodiscard]] bool has_postponed() const noexcept { return postponed_ != 0; }

  // False if the ring belongs to another thread.
  bool clear_postponed() {
    if (!has_postponed()) return true;
    const std::lock_guard lock(mutex_);
    for (; has_postponed(); --postponed_) {
      const std::uint16_t slot = stack_[max_slots - postponed_];
      if (!unpin(slot)) return false;
      stack_[vacancies_++] = slot;
    }
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;

  int take_vacant() {
    const std::lock_guard lock(mutex_);
    return vacancies_ != 0 ? stack_[--vacancies_] : -1;
  }

  void add_vacant(int slot) {
    const std::lock_guard lock(mutex_);
    stack_[vacancies_++] = static_cast<std::uint16_t>(slot);
  }

  // False if the ring belongs to another thread. After any other failure the pages stay pinned
  // until the slot's next use replaces them.
  bool unpin(int slot) noexcept {
    if (update(slot, iovec{}) == -EEXIST) return false;
    if (credits_late_) credited_by_.store(Clock::now() + std::chrono::milliseconds(1500));
    return true;
  }

  int update(int slot, const iovec& pages) noexcept {
    return io_uring_register_buffers_update_tag(&ring_, static_cast<unsigned>(slot), &pages,
                                                nullptr, 1);
  }

  // Before Linux 6.4 an unpin is credited to RLIMIT_MEMLOCK up to a second later.
  static bool kernel_credits_late() noexcept {
    utsname system{};
    return uname(&system) == 0 && strverscmp(system.release, "6.4") < 0;
  }

  [[nodiscard]] bool await_credit() const {
    const bool due = Clock::now() < credited_by_.load();
    if (due) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return due;
  }

  // Just the descriptor: after io_uring_register_ring_fd(), liburing would name the caller's ring
  // by an index that only one thread has.
  io_uring ring_{};
  const unsigned slots_;
  const bool credits_late_ = kernel_credits_late();
  std::atomic<Clock::time_point> credited_by_{};

  // Guards two stacks in one array: vacant slots from its start, and postponed ones from its end.
  std::mutex mutex_;
  std::size_t vacancies_;
  std::atomic<std::size_t> postponed_{0};
  std::array<std::uint16_t, max_slots> stack_{};
};

}  // namespace pinyard::detail
