// Exports that a peer maps again and again. An entry keeps the handle's bytes and the finished
// alias, so that a View costs a comparison, its lease and its hazard: a third of the usual work.
//
// An entry serves one View at a time, which is not among the peer's counted users until flush()
// makes it one. Its cell in the lease table is only written here, since the owner can write it too.
#pragma once

#include <array>
#include <atomic>
#include <cstring>
#include <mutex>

#include "share/protocol/lease_table.hpp"

namespace pinyard::share {

class alignas(64) CachedMapping {
 public:
  // Sequentially consistent, as is every lease.
  [[nodiscard]] bool enter(component::ExportId id) noexcept {
    State seen = State::vacant;
    if (!state_.compare_exchange_strong(seen, State::occupied)) return false;
    cell_->store(LeaseTable::tag_of(id) + 1);
    return true;
  }

  // True if a flush came meanwhile: the caller then gives up one count of the peer's users.
  // Otherwise the peer may be gone on return.
  [[nodiscard]] bool leave() noexcept {
    if (State seen = state_.load(); seen == State::occupied) [[likely]] {
      cell_->store(0, std::memory_order_release);  // pairs with the load in LeaseTable::views()
      if (state_.compare_exchange_strong(seen, State::vacant)) return false;
    }
    clear();
    cell_->store(0);
    state_.store(State::vacant);
    return true;
  }

  // ---- Between enter() and leave()

  bool serves(Wire handle, Access access) const noexcept {
    return handle.size() == handle_size_ && access == access_ &&
           std::memcmp(handle.data(), handle_.data(), handle_size_) == 0;
  }
  const Buffer& buffer() const noexcept { return buffer_; }
  // Empty if the pool has no room for it.
  component::Hazard protect() {
    if (last_hazard_ && last_hazard_.set_again(hazard_value_)) [[likely]] {
      return last_hazard_;
    }
    return protect_anew();
  }

  // Takes over the alias. The handle has passed every check for this access.
  void keep(Wire handle, Access access, Buffer buffer, component::Link& link,
            const component::Alias& alias) noexcept;

  static constexpr std::size_t longest_handle = 112;  // with the payloads of `mapped` and `xpmem`

 private:
  friend class MappingCache;

  enum class State : std::uint8_t { vacant, occupied, flush_pending };

  component::Hazard protect_anew();
  void clear() noexcept;
  void flush(std::atomic<std::uint64_t>& users) noexcept;

  std::atomic<State> state_{State::vacant};
  std::atomic<std::uint64_t>* cell_ = nullptr;
  std::atomic<std::uint64_t> kept_serial_{0};
  component::Hazard last_hazard_;  // exact, or empty
  std::uint64_t hazard_value_ = 0;
  Buffer buffer_;
  Access access_ = Access::none;
  std::uint32_t handle_size_ = 0;  // 0: it keeps nothing
  std::array<std::byte, longest_handle> handle_{};
  component::Link* link_ = nullptr;
  void* hold_ = nullptr;
  std::atomic<std::uint64_t> last_serial_{0};
};

// An export has one place, by its slot. The entries are made in groups, as exports are mapped.
class MappingCache {
 public:
  explicit MappingCache(LeaseTable& leases) noexcept : leases_{leases} {}
  MappingCache(const MappingCache&) = delete;
  MappingCache& operator=(const MappingCache&) = delete;
  ~MappingCache();

  // Only a hint, until serves() confirms it. `id` is unchecked input.
  CachedMapping* find(component::ExportId id) noexcept {
    // Pairs with the store in make_group().
    Group* const group = group_of(id).load(std::memory_order_acquire);
    if (group == nullptr || id.serial == 0) return nullptr;
    CachedMapping& entry = (*group)[id.slot % group_size];
    return entry.kept_serial_.load(std::memory_order_relaxed) == id.serial ? &entry : nullptr;
  }

  // Whether its place was last asked about this export too. Only then does of() give that place.
  bool is_repeat(component::ExportId id) noexcept {
    if (group_of(id).load() == nullptr && !make_group(id)) return false;
    std::atomic<std::uint64_t>& last = of(id).last_serial_;
    if (last.load(std::memory_order_relaxed) == id.serial) return true;
    last.store(id.serial, std::memory_order_relaxed);
    return false;
  }
  CachedMapping& of(component::ExportId id) noexcept {
    return (*group_of(id).load())[id.slot % group_size];
  }

  // Empties each idle entry now, and each other one when it is left. Adds one to `users` for each
  // of those.
  void flush(std::atomic<std::uint64_t>& users) noexcept;

 private:
  static constexpr std::size_t group_size = 16;
  using Group = std::array<CachedMapping, group_size>;

  std::atomic<Group*>& group_of(component::ExportId id) noexcept {
    return groups_[id.slot / group_size % groups_.size()];
  }
  [[gnu::cold]] bool make_group(component::ExportId id) noexcept;

  std::array<std::atomic<Group*>, LeaseTable::cached_mapping_count / group_size> groups_{};
  LeaseTable& leases_;
  std::mutex mutex_;  // one flush, or one new group, at a time
};

}  // namespace pinyard::share
