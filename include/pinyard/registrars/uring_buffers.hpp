// Pools that are pinned once for any number of io_uring rings. Link with liburing 2.2 or later.
#pragma once

#include <liburing.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <pinyard/cache.hpp>
#include <pinyard/pool.hpp>
#include <pinyard/registrars/uring.hpp>

namespace pinyard {

// Each ring's own registration of a pool is charged to RLIMIT_MEMLOCK in full. The rings of one
// UringBuffers share a single one. The pools stay pinned, as by a held Registration, until it and
// every registrar that it made have ended. Recent kernels charge each ring for huge pages all the
// same, so where that limit applies, create it before the pools are used.
class UringBuffers {
 public:
  UringBuffers() noexcept = default;

  explicit operator bool() const noexcept { return source_ != nullptr; }
  void reset() noexcept { source_.reset(); }

  // `slots` is the size of each ring's table; a pool takes one for each GiB. unsupported: the
  // kernel is older than 6.12, so use UringRegistrar::create(). May throw std::bad_alloc.
  static Result<UringBuffers> create(std::span<const Pool* const> pools,
                                     unsigned slots = UringRegistrar::max_slots) {
    auto source = std::make_shared<Source>(slots);
    if (Result<void> opened = source->open(); !opened) return std::move(opened).error();
    for (const Pool* pool : pools) {
      if (pool == nullptr || !*pool) return Error::literal(Errc::invalid, "a pool is empty");
      if (Result<void> pinned = source->pin(pool->extent()); !pinned) {
        return std::move(pinned).error();
      }
    }
    return UringBuffers(std::move(source));
  }

  static Result<UringBuffers> create(const Pool& pool, unsigned slots = UringRegistrar::max_slots) {
    return create(std::array{&pool}, slots);
  }

  // As UringRegistrar::create(), from any thread, but the table starts with the pools in it. Other
  // memory is pinned for each ring.
  [[nodiscard]] Result<UringRegistrar> registrar_for(io_uring& ring) const noexcept {
    if (source_ == nullptr) return Error::literal(Errc::invalid, "these buffers are empty");
    const int code = clone(source_->ring, ring);
    if (code == EINVAL) {
      return Error(Errc::invalid,
                   "rings share buffers only within one process, user and set of capabilities",
                   code);
    }
    if (code != 0) return UringRegistrar::failure(code);
    return UringRegistrar::adopt(ring, source_->slots, {source_, &source_->held});
  }

 private:
  // A ring of its own, since only its thread may clone from a single-issuer ring.
  struct Source {
    explicit Source(unsigned table_size) noexcept : slots(table_size) {}
    Source(const Source&) = delete;
    Source& operator=(const Source&) = delete;
    ~Source() {
      held.clear();
      cache.reset();
      if (is_open) io_uring_queue_exit(&ring);
    }

    Result<void> open() noexcept {
      if (const int status = io_uring_queue_init(1, &ring, 0); status < 0) {
        return pin_error("io_uring_setup", -status);
      }
      is_open = true;
      if (clone(ring, ring) == EINVAL) {  // a kernel that knows the call finds no table
        return Error(Errc::unsupported, "rings share fixed buffers from Linux 6.12", EINVAL);
      }
      Result<UringRegistrar> registrar = UringRegistrar::create(ring, slots);
      if (!registrar) return std::move(registrar).error();
      Result<Cache<int>> made = make_cache(*std::move(registrar));
      if (!made) return std::move(made).error();
      cache = *std::move(made);
      return {};
    }

    // A new table is filled from slot 0 on, and Keep::bypass takes a slot each time. The pieces are
    // those into which a cache cuts the extent.
    Result<void> pin(const Buffer& extent) {
      constexpr std::size_t most = UringRegistrar::max_buffer_bytes;
      for (std::size_t at = 0; at < extent.size(); at += most) {
        const Buffer piece{extent.memory(), extent.address() + at,
                           std::min(most, extent.size() - at), extent.device()};
        auto pinned = cache.acquire(piece, Access::local_write, {.keep = Keep::bypass});
        if (!pinned) return std::move(pinned).error();
        held.push_back(*std::move(pinned));
      }
      return {};
    }

    const unsigned slots;
    io_uring ring{};
    bool is_open = false;
    Cache<int> cache;
    std::vector<Registration<int>> held;
  };

  explicit UringBuffers(std::shared_ptr<Source> source) noexcept : source_(std::move(source)) {}

  // Clones a whole table, as Linux 6.12 can; 0 or an errno. liburing has the call only from 2.8.
  static int clone(const io_uring& from, const io_uring& to) noexcept {
    constexpr unsigned register_clone_buffers = 30;
    if (to.ring_fd < 0) return EBADF;
    std::array<std::uint32_t, 8> argument{static_cast<std::uint32_t>(from.ring_fd)};
    const long status =
        syscall(SYS_io_uring_register, to.ring_fd, register_clone_buffers, argument.data(), 1);
    return status < 0 ? errno : 0;
  }

  std::shared_ptr<Source> source_;
};

}  // namespace pinyard
