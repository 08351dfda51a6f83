// A registrar for io_uring's fixed buffers. Link with liburing 2.2 or later.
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
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <numeric>
#include <thread>

#include <pinyard/registrar.hpp>

namespace pinyard::inline v1 {

// Owns the ring's table of fixed buffers. The ring must outlive it, and so its cache and every
// registration. The kernel pins for writing, so read-only memory is refused.
class UringRegistrar {
 public:
  using Key = int;  // the buf_index of io_uring_prep_read_fixed() and its kin

  static constexpr unsigned max_slots = 16384;
  static constexpr std::size_t max_buffer_bytes = std::size_t{1} << 30U;

  static Result<UringRegistrar> create(io_uring& ring, unsigned slots = max_slots) noexcept {
    if (slots == 0 || slots > max_slots) {
      std::array<char, 64> text{};
      std::snprintf(text.data(), text.size(), "an io_uring takes 1 to 16384 fixed buffers, not %u",
                    slots);
      return Error(Errc::invalid, text.data());
    }
    if ((ring.flags & single_issuer_flag) != 0) {
      return Error(Errc::unsupported,
                   "a cache unpins from any thread; set the ring up without "
                   "IORING_SETUP_SINGLE_ISSUER");
    }
    const int status = io_uring_register_buffers_sparse(&ring, slots);
    if (status == -EBUSY) {
      return Error(Errc::busy, "this ring already has a table of fixed buffers", EBUSY);
    }
    if (status == -EINVAL) {
      return Error(Errc::unsupported, "sparse io_uring buffer tables need Linux 5.19", EINVAL);
    }
    if (status < 0) {
      return pin_error("io_uring_register", -status);
    }
    std::unique_ptr<Table> table(new (std::nothrow) Table(ring, slots));
    if (table == nullptr) {
      io_uring_unregister_buffers(&ring);
      return Error::literal(Errc::exhausted, "out of memory for a registrar");
    }
    return UringRegistrar(std::move(table));
  }

  Result<Key> pin(const PinRequest& request) {
    if (request.range.memory() != Memory::host) {
      return Error(Errc::unsupported, "io_uring registers only host memory");
    }
    const int slot = table_->take_slot();
    if (slot < 0) {
      return Error(Errc::exhausted, "every slot of the ring's buffer table is in use");
    }
    const iovec pages{reinterpret_cast<void*>(request.range.address()), request.range.size()};
    int status = table_->update(slot, pages);
    while (status == -ENOMEM && table_->await_deferred_unpin()) {
      status = table_->update(slot, pages);
    }
    if (status < 0) {
      table_->return_slot(slot);
      return pin_error("io_uring_register", -status);
    }
    return slot;
  }

  void unpin(Key slot) {
    // Should this fail, the pages stay pinned until the slot's next use replaces them.
    table_->update(slot, iovec{});
    table_->note_unpin();
    table_->return_slot(slot);
  }

  [[nodiscard]] RegistrarLimits limits() const noexcept {
    return {.max_entries = table_->slots(), .max_entry_bytes = max_buffer_bytes};
  }

 private:
  static constexpr unsigned single_issuer_flag = 1U << 12U;  // missing from liburing 2.2

  class Table {
   public:
    Table(const io_uring& ring, unsigned slots) noexcept : slots_(slots), vacancies_(slots) {
      std::iota(vacant_.rend() - slots, vacant_.rend(), std::uint16_t{0});
      ring_.ring_fd = ring.ring_fd;
    }
    Table(const Table&) = delete;
    Table& operator=(const Table&) = delete;
    ~Table() { io_uring_unregister_buffers(&ring_); }

    [[nodiscard]] std::size_t slots() const noexcept { return slots_; }

    int take_slot() {
      const std::lock_guard lock(mutex_);
      return vacancies_ != 0 ? vacant_[--vacancies_] : -1;
    }

    void return_slot(int slot) {
      const std::lock_guard lock(mutex_);
      vacant_[vacancies_++] = static_cast<std::uint16_t>(slot);
    }

    int update(int slot, const iovec& pages) noexcept {
      return io_uring_register_buffers_update_tag(&ring_, static_cast<unsigned>(slot), &pages,
                                                  nullptr, 1);
    }

    // Before Linux 6.4 an unpin is credited to RLIMIT_MEMLOCK up to a second later.
    void note_unpin() noexcept {
      if (defers_unpin_) {
        credited_by_.store(Clock::now() + std::chrono::milliseconds(1500));
      }
    }

    [[nodiscard]] bool await_deferred_unpin() const {
      const bool due = Clock::now() < credited_by_.load();
      if (due) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
      return due;
    }

   private:
    using Clock = std::chrono::steady_clock;

    static bool kernel_defers_unpin() noexcept {
      utsname system{};
      return uname(&system) == 0 && strverscmp(system.release, "6.4") < 0;
    }

    // Just the descriptor: after io_uring_register_ring_fd(), liburing would name the caller's ring
    // by an index that only one thread has.
    io_uring ring_{};
    const std::size_t slots_;
    const bool defers_unpin_ = kernel_defers_unpin();
    std::atomic<Clock::time_point> credited_by_{};
    std::mutex mutex_;  // guards the stack of vacant slots
    std::size_t vacancies_;
    std::array<std::uint16_t, max_slots> vacant_{};
  };

  explicit UringRegistrar(std::unique_ptr<Table> table) noexcept : table_(std::move(table)) {}

  std::unique_ptr<Table> table_;
};

}  // namespace pinyard::inline v1
