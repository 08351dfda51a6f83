// Exports that a peer maps again and again. An entry keeps the handle's bytes and the finished
// alias, so that a View costs a comparison and one atomic operation at each end.
//
// An entry's cell in the lease table is both its lock and its lease, so it serves one View at a
// time. That View is not among the peer's counted users until flush() makes it one.
#pragma once

#include <array>
#include <atomic>
#include <cstring>
#include <mutex>

#include "share/protocol/lease_table.hpp"

namespace pinyard::share {

class alignas(64) CachedMapping {
 public:
  // False unless this is the second time running that it is asked about `id`.
  bool is_repeat(component::ExportId id) noexcept {
    if (last_serial_.load(std::memory_order_relaxed) == id.serial) return true;
    last_serial_.store(id.serial, std::memory_order_relaxed);
    return false;
  }

  // Only a hint, until serves() confirms it.
  bool may_serve(component::ExportId id) const noexcept {
    return kept_serial_.load(std::memory_order_relaxed) == id.serial;
  }

  // Sequentially consistent, as is every lease.
  [[nodiscard]] bool enter(component::ExportId id) noexcept {
    std::uint64_t vacant = 0;
    return cell_->compare_exchange_strong(vacant, LeaseTable::tag_of(id) | occupied);
  }

  // True if a flush came meanwhile: the caller then gives up one count of the peer's users.
  // Otherwise the peer may be gone on return.
  [[nodiscard]] bool leave() noexcept {
    std::uint64_t without_flag = cell_->load(std::memory_order_relaxed) & ~flush_pending;
    if (cell_->compare_exchange_strong(without_flag, 0)) [[likely]] {
      return false;
    }
    clear();
    cell_->store(0);
    return true;
  }

  // ---- Between enter() and leave()

  bool serves(Wire handle, Access access) const noexcept {
    return handle.size() == handle_size_ && access == access_ &&
           std::memcmp(handle.data(), handle_.data(), handle_size_) == 0;
  }
  const Buffer& buffer() const noexcept { return buffer_; }

  // Takes over the hold. The handle has passed every check for this access.
  void keep(Wire handle, Access access, Buffer buffer, component::Link& link, void* hold) noexcept;

  static constexpr std::size_t longest_handle = 96;

 private:
  friend class MappingCache;

  static constexpr std::uint64_t occupied = 1;
  static constexpr std::uint64_t flush_pending = 2;

  void clear() noexcept;
  void flush(std::atomic<std::uint64_t>& users) noexcept;

  std::atomic<std::uint64_t>* cell_ = nullptr;
  std::atomic<std::uint64_t> kept_serial_{0};
  Buffer buffer_;
  Access access_ = Access::none;
  std::size_t handle_size_ = 0;  // 0: it keeps nothing
  std::array<std::byte, longest_handle> handle_{};
  component::Link* link_ = nullptr;
  void* hold_ = nullptr;
  std::atomic<std::uint64_t> last_serial_{0};
};

class MappingCache {
 public:
  explicit MappingCache(LeaseTable& leases) noexcept;

  CachedMapping& of(component::ExportId id) noexcept {
    return mappings_[id.slot % LeaseTable::cached_mapping_count];
  }

  // Empties each idle entry now, and each other one when it is left. Adds one to `users` for each
  // of those.
  void flush(std::atomic<std::uint64_t>& users) noexcept;

 private:
  std::mutex mutex_;  // one flush at a time
  std::array<CachedMapping, LeaseTable::cached_mapping_count> mappings_;
};

}  // namespace pinyard::share
