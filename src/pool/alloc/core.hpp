// One membership of a pool: what a Pool, and its Blocks, Senders and Receivers, point to.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "base/lifetime.hpp"
#include "base/mutex.hpp"
#include "os/fork.hpp"
#include "pool/alloc/collapser.hpp"
#include "pool/alloc/pins.hpp"
#include "pool/alloc/pressure.hpp"
#include "pool/alloc/thread_cache.hpp"
#include "pool/backing/path_claim.hpp"
#include "pool/backing/storage.hpp"
#include "pool/member/interrupts.hpp"
#include "pool/member/lock_keeper.hpp"
#include "pool/member/membership.hpp"
#include "pool/member/open_ends.hpp"

namespace pinyard::detail {

struct PoolAccess {
  static Allocation& allocation(Block& block) noexcept { return block.allocation_; }
  static Block block(const Allocation& allocation) noexcept { return Block{allocation}; }
  static PoolBase& core(Pool& pool) noexcept { return *pool.core_; }
  static Pool pool(PoolBase& base) noexcept {
    Pool pool;
    pool.core_ = &base;
    return pool;
  }
};

}  // namespace pinyard::detail

namespace pinyard::pool {

// The memory of a pool, and who must give it back.
struct Resources {
  Buffer extent;
  Storage storage = {};                // empty for a GPU's memory, or the caller's
  os::Mapping separate_metadata = {};  // unless the pool is shared
  std::shared_ptr<void> device_memory = {};
  std::string path = {};  // absolute, for a shared pool in a file
  os::UnsharedDescriptor migration_guard = {};
  PathClaim path_claim = {};
};

// It lives until no handle (Pool, Sender, Receiver) and no Block is left. Threads count their own
// Blocks while there are handles; the end of the last handle gathers those counts into `holds_`.
class Core final : public detail::PoolBase {
 public:
  // Joins the pool, whose metadata is formatted.
  static Result<Pool> start(Resources resources, const Metadata& metadata);

  Core(Resources resources, const Metadata& metadata) noexcept;
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  ~Core();

  [[nodiscard]] bool forked() const noexcept { return mark_.inherited(); }
  [[nodiscard]] bool is_shared() const noexcept { return static_cast<bool>(membership_.file); }
  [[nodiscard]] const Membership& membership() const noexcept { return membership_; }
  [[nodiscard]] const Metadata& metadata() const noexcept { return membership_.metadata; }
  [[nodiscard]] const PoolId& id() const noexcept { return region_.id; }
  [[nodiscard]] const SharedRegion& region() const noexcept { return region_; }
  [[nodiscard]] std::uintptr_t base() const noexcept { return resources_.extent.address(); }
  [[nodiscard]] Resources& resources() noexcept { return resources_; }

  // From then on this member also hands the pool's file to those who cannot open it themselves.
  Wire descriptor() noexcept;

  [[nodiscard]] Collapser& collapser() noexcept { return collapser_; }

  void add_handle() noexcept { handles_.fetch_add(1, std::memory_order_relaxed); }
  bool add_handle_if_any() noexcept;
  void drop_handle() noexcept;

  // `cache` is this thread's, or null. Taking away the last Block may end this object.
  void count_blocks(LocalCache* cache, std::int64_t blocks) noexcept {
    if (cache == nullptr || !cache->count(blocks)) add_holds(blocks);
  }

  void count_blocks_with_handle(std::int64_t blocks) noexcept {
    LocalCache* cache = find_cache(*this);
    if (cache == nullptr && (cache = make_cache(*this)) == nullptr) return add_holds(blocks);
    cache->balance += blocks;
  }

  // What a ticket or a channel carries for the block, and Metadata::locate() takes.
  [[nodiscard]] std::size_t offset_of(const detail::Allocation& allocation) const noexcept {
    if (allocation.origin != reference_origin) [[likely]] {
      return allocation.raw.address - base();
    }
    return metadata().geometry().offset_of_reference(reference_of(allocation.raw));
  }

  // For an allocation of reference_origin.
  [[nodiscard]] std::uint32_t reference_of(RawBlock raw) const noexcept {
    const auto* const reference = reinterpret_cast<const Reference*>(raw.state);
    return static_cast<std::uint32_t>(reference - metadata().all_references().data());
  }

  // Call it before a state word comes to name this member.
  void will_hold(const Location& location) const noexcept {
    const Geometry& geometry = metadata().geometry();
    metadata().mark_card(membership_.id, location.reference == no_reference
                                             ? geometry.card_of_unit(location.span.start)
                                             : geometry.card_of_reference(location.reference));
  }

  // For a block that this member has just come to hold. The caller has a handle.
  Block make_block(const Location& location, State state) noexcept {
    count_blocks_with_handle(1);
    return detail::PoolAccess::block(
        {this, raw_block(location), state.size(location.room), origin_of(location)});
  }

  // The same, for one that is only to be freed.
  void free_block(const Location& location) noexcept {
    count_blocks_with_handle(1);
    detail::free_slowly(this, raw_block(location), origin_of(location));
  }

  // Values of Allocation::origin that no cache has.
  static constexpr std::uint64_t uncached_origin = detail::PoolCache::origin_mask;
  static constexpr std::uint64_t reference_origin = uncached_origin - 1;

  Pressure pressure;
  OpenEnds ends;
  Interrupts interrupts;  // of allocate()

  Mutex mutex;  // taken after the pool's lock
  std::vector<std::function<void()>> end_callbacks PINYARD_GUARDED_BY(mutex);
  // References that release() gave up, by the offset of their bytes.
  std::multimap<std::size_t, std::uint32_t> released_references PINYARD_GUARDED_BY(mutex);

  // Guarded by Registry::cache_lifetimes.
  std::vector<std::unique_ptr<CacheEntry>> caches;
  bool caches_closed = false;

  // A member that leaves such blocks behind keeps its entry, as a dead one does, for reclaim().
  std::atomic<bool> gave_tickets = false;
  std::atomic<std::int64_t> released_blocks = 0;

 private:
  // Keeps `holds_` above zero while threads still have counts of their own.
  static constexpr std::int64_t uncounted = std::int64_t{1} << 62;

  Result<void> announce();
  void add_holds(std::int64_t holds) noexcept;

  os::ForkMark mark_;
  detail::RawBlock raw_block(const Location& location) const noexcept {
    return {location.state, base() + location.offset};
  }
  static std::uint64_t origin_of(const Location& location) noexcept {
    return location.reference == no_reference ? uncached_origin : reference_origin;
  }

  Resources resources_;
  Membership membership_;
  SharedRegion region_;
  Collapser collapser_;
  Pins pins_;
  Range owned_;
  std::unique_ptr<LockKeeper> lock_keeper_;
  std::vector<std::byte> descriptor_;
  std::atomic<bool> is_listening_ = false;
  std::shared_ptr<Core> self_;
  alignas(cache_line) std::atomic<std::uint32_t> handles_ = 1;
  std::atomic<std::int64_t> holds_ = uncounted;
};

// Keeps a Core, and its threads' caches, open.
class Handle {
 public:
  explicit Handle(Core& core) noexcept : core_(&core) { core.add_handle(); }
  Handle(Handle&& other) noexcept : core_(std::exchange(other.core_, nullptr)) {}
  ~Handle() {
    if (core_ != nullptr) core_->drop_handle();
  }

  static std::optional<Handle> if_any_left(Core& core) noexcept {
    if (!core.add_handle_if_any()) return std::nullopt;
    return Handle{&core};
  }

  [[nodiscard]] Core& core() const noexcept { return *core_; }

 private:
  explicit Handle(Core* counted) noexcept : core_(counted) {}

  Core* core_;
};

inline Core& core_of(detail::PoolBase& base) noexcept { return static_cast<Core&>(base); }

inline bool is_usable(const detail::PoolBase* base) noexcept {
  return base != nullptr && !static_cast<const Core*>(base)->forked();
}

// `what` is the owner's type: "Block".
[[gnu::cold]] Error unusable(const detail::PoolBase* base, const char* what) noexcept;

inline Result<void> check_usable(const detail::PoolBase* base, const char* what) noexcept {
  if (is_usable(base)) return {};
  return unusable(base, what);
}

}  // namespace pinyard::pool
