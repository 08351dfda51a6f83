// A registrar for io_uring's fixed buffers. Link with liburing 2.2 or later.
#pragma once

#include <liburing.h>
#include <sys/uio.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <memory>
#include <new>
#include <vector>

#include <pinyard/cache.hpp>
#include <pinyard/detail/uring_table.hpp>
#include <pinyard/registrar.hpp>

namespace pinyard {

// Owns the ring's table of fixed buffers. The ring must outlive it, and so its cache and every
// registration. The kernel pins for writing, so read-only memory is refused.
//
// A ring with IORING_SETUP_SINGLE_ISSUER registers and unregisters on its own thread alone. Make
// and close its cache there. A miss on another thread is denied. An unpin waits for that thread's
// next call of the cache.
class UringRegistrar {
 public:
  using Key = int;  // the buf_index of io_uring_prep_read_fixed() and its kin

  static constexpr unsigned max_slots = detail::UringTable::max_slots;
  static constexpr std::size_t max_buffer_bytes = std::size_t{1} << 30U;

  static Result<UringRegistrar> create(io_uring& ring, unsigned slots = max_slots) noexcept {
    if (slots == 0 || slots > max_slots) {
      std::array<char, 64> text{};
      std::snprintf(text.data(), text.size(), "an io_uring takes 1 to 16384 fixed buffers, not %u",
                    slots);
      return Error(Errc::invalid, text.data());
    }
    const int status = ring.ring_fd < 0 ? -EBADF : io_uring_register_buffers_sparse(&ring, slots);
    if (status == -EINVAL) {
      return Error(Errc::unsupported, "sparse io_uring buffer tables need Linux 5.19", EINVAL);
    }
    return status < 0 ? failure(-status) : adopt(ring, slots, nullptr);
  }

  Result<Key> pin(const PinRequest& request) {
    const Buffer& range = request.range;
    if (range.memory() != Memory::host) {
      return Error(Errc::unsupported, "io_uring registers only host memory");
    }
    if (const Key slot = cloned_slot(range); slot >= 0) return slot;
    const int slot = table_->fill({reinterpret_cast<void*>(range.address()), range.size()});
    if (slot < 0) return failure(-slot);
    return slot;
  }

  void unpin(Key slot) {
    const bool is_cloned = cloned_ != nullptr && slot < std::ssize(*cloned_);
    if (!is_cloned) table_->clear(slot);
  }

  void finish_unpins(detail::FinishUnpins /*tag*/) { table_->clear_postponed(); }
  [[nodiscard]] bool has_postponed_unpins(detail::FinishUnpins /*tag*/) const noexcept {
    return table_->has_postponed();
  }

  [[nodiscard]] RegistrarLimits limits() const noexcept {
    return {.max_entries = table_->slots(),
            .max_entry_bytes = max_buffer_bytes,
            .unpin_in_background = !single_issuer_,
            .local_only = true};
  }

 private:
  friend class UringBuffers;

  // What the first slots of the table were cloned from, in order.
  using Cloned = std::shared_ptr<const std::vector<Registration<Key>>>;

  static constexpr unsigned single_issuer_flag = 1U << 12U;  // missing from liburing 2.2

  UringRegistrar() noexcept = default;

  static Result<UringRegistrar> adopt(io_uring& ring, unsigned slots, Cloned cloned) noexcept {
    UringRegistrar made;
    const auto taken = static_cast<unsigned>(cloned != nullptr ? cloned->size() : 0);
    made.table_.reset(new (std::nothrow) detail::UringTable(ring, slots, taken));
    if (made.table_ == nullptr) {
      io_uring_unregister_buffers(&ring);
      return Error::literal(Errc::exhausted, "out of memory for a registrar");
    }
    made.cloned_ = std::move(cloned);
    made.single_issuer_ = (ring.flags & single_issuer_flag) != 0;
    return made;
  }

  // A stale one is of a pool that has ended, and other memory may lie there now.
  [[nodiscard]] Key cloned_slot(const Buffer& range) const noexcept {
    if (cloned_ == nullptr) return -1;
    for (const Registration<Key>& held : *cloned_) {
      const Buffer piece = held.range();
      if (piece.address() <= range.address() &&
          range.address() + range.size() <= piece.address() + piece.size() && !held.stale()) {
        return held.key();
      }
    }
    return -1;
  }

  static Error failure(int code) noexcept {
    switch (code) {
      case EBUSY: return {Errc::busy, "this ring already has a table of fixed buffers", code};
      case ENOSPC: return {Errc::exhausted, "every slot of the ring's buffer table is in use"};
      case EEXIST:
        return {Errc::denied,
                "a ring with IORING_SETUP_SINGLE_ISSUER registers only on its own thread", code};
      case EBADF:
        return {Errc::invalid,
                "the ring has no descriptor: it is closed, or has IORING_SETUP_REGISTERED_FD_ONLY",
                code};
      default: return pin_error("io_uring_register", code);
    }
  }

  Cloned cloned_;  // ends after the table, so the pools hear of the unpin when it is true
  std::unique_ptr<detail::UringTable> table_;
  bool single_issuer_ = false;
};

}  // namespace pinyard
