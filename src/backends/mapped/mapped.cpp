// Blocks of shared pools. The borrower maps the pool's whole file once, and from then on needs
// neither the kernel nor the owner.
#include <bit>
#include <cstring>
#include <set>

#include "backends/mapped/pool_directory.hpp"
#include "backends/mechanisms.hpp"
#include "base/lifetime.hpp"
#include "base/log.hpp"
#include "base/mutex.hpp"
#include "base/sanitizers.hpp"
#include "copying/chunks.hpp"
#include "os/mapping.hpp"
#include "os/pages.hpp"
#include "pool/member/borrower.hpp"
#include "pool/shared_region.hpp"
#include "ranges/table.hpp"

namespace pinyard::backends {
namespace {

using component::CacheKey;
using component::RemoteBuffer;

// ---- The owner's side

// Names the pools that this process has exported from, and tells borrowers when one ends: their
// mappings would keep its memory.
class ExportedPools {
 public:
  CacheKey cache_key_of(const pool::SharedRegion& region) {
    const Lock lock{mutex_};
    if (keys_.contains(region.serial)) return region.serial;
    pool::when_region_ends(region, [this, key = region.serial] { announce_end(key); });
    return *keys_.insert(region.serial).first;
  }

  void add(component::Subscribers& subscribers) {
    const Lock lock{mutex_};
    subscribers_.insert(&subscribers);
  }
  void remove(component::Subscribers& subscribers) noexcept {
    const Lock lock{mutex_};
    subscribers_.erase(&subscribers);
  }

 private:
  void announce_end(CacheKey key) noexcept {
    const Lock lock{mutex_};
    if (keys_.erase(key) == 0) return;
    for (component::Subscribers* subscribers : subscribers_) subscribers->notify(key);
  }

  Mutex mutex_;  // taken before an endpoint's list of sessions
  std::set<CacheKey> keys_ PINYARD_GUARDED_BY(mutex_);
  std::set<component::Subscribers*> subscribers_ PINYARD_GUARDED_BY(mutex_);
};

constinit os::PerProcess<ExportedPools> exported_pools;

class PoolOffer final : public component::Offer {
 public:
  explicit PoolOffer(std::shared_ptr<const pool::SharedRegion> region)
      : region_{std::move(region)},
        payload_{exported_pools->cache_key_of(*region_), region_->base, region_->page_size} {}

  Wire payload() const noexcept override { return std::as_bytes(std::span{&payload_, 1}); }

  void abandon(Buffer buffer) noexcept override {
    if (const auto kept = pool::keep_while_viewed(Range::of(buffer)); !kept) {
      log::write(log::Level::error, "a View may see its block reused: ", kept.error().message());
    }
  }

  Result<component::SharedFile> file(std::uint32_t) override {
    auto file = os::duplicate(region_->file.get());
    PINYARD_TRY(file);
    return component::SharedFile{std::move(*file), region_->size};
  }

 private:
  const std::shared_ptr<const pool::SharedRegion> region_;
  const PoolPayload payload_;
};

class AllPoolsOffer final : public component::Offer {
 public:
  explicit AllPoolsOffer(const PoolDirectory& directory) noexcept : directory_{directory} {}

  Wire payload() const noexcept override { return {}; }
  Result<component::SharedFile> file(std::uint32_t index) override {
    return directory_.file(index);
  }

 private:
  const PoolDirectory& directory_;
};

class PoolExporter final : public component::Exporter {
 public:
  explicit PoolExporter(component::Subscribers& subscribers) : subscribers_{subscribers} {
    exported_pools->add(subscribers_);
  }
  ~PoolExporter() override { exported_pools->remove(subscribers_); }

  bool carries(Buffer buffer) const noexcept override {
    if (component::is_all_memory(buffer)) return true;
    return buffer.memory() == Memory::host &&
           pool::find_shared_region(buffer.address(), buffer.size()) != nullptr;
  }

  Result<std::unique_ptr<component::Offer>> offer(Buffer buffer, Access,
                                                  const ShareOptions&) override {
    if (component::is_all_memory(buffer)) return offer_all();
    auto region = pool::find_shared_region(buffer.address(), buffer.size());
    if (region == nullptr) return Error::literal(Errc::invalid, "the buffer's pool has ended");
    // Huge pages take their memory at once, which would ruin a large pool that is used sparsely.
    if (buffer.size() <= settings::mapped_huge_pages_up_to.get()) {
      pool::prefer_huge_pages(buffer.address(), buffer.size());
    }
    return std::make_unique<PoolOffer>(std::move(region));
  }

 private:
  Result<std::unique_ptr<component::Offer>> offer_all() {
    const Lock lock{mutex_};
    if (directory_ == nullptr) {
      auto directory = PoolDirectory::create(subscribers_);
      PINYARD_TRY(directory);
      directory_ = std::move(*directory);
    }
    return std::make_unique<AllPoolsOffer>(*directory_);
  }

  component::Subscribers& subscribers_;
  Mutex mutex_;
  std::unique_ptr<PoolDirectory> directory_ PINYARD_GUARDED_BY(mutex_);  // links keep it mapped
};

// ---- The borrower's side

struct MappedPool : os::Mapping {
  PoolPayload payload;
  std::unique_ptr<pool::Borrower> borrower;
};

// The pools of all peers. A key stands in for an address, since a pool's own may be used again.
struct MappedPools {
  static Range range_of(CacheKey key) noexcept {
    return Range::of(key % (1ULL << 48U) * 4096, 4096);
  }

  ranges::Table<MappedPool> table;
  std::atomic<ranges::Space> last_space{0};
};

constinit os::PerProcess<MappedPools> mapped_pools;

class PoolLink final : public component::Link {
 public:
  explicit PoolLink(component::Remote& owner)
      : owner_{owner}, table_{mapped_pools->table}, space_{++mapped_pools->last_space} {}
  ~PoolLink() override { table_.retire(space_); }

  Result<component::Alias> map(const RemoteBuffer& exported, Access access,
                               const MapOptions&) override {
    return map_range(exported, Range::of(exported.buffer), access);
  }
  Result<component::Alias> map_range(const RemoteBuffer& exported, Range range, Access) override {
    Resolved resolved;
    PINYARD_TRY(resolve(exported, range, resolved));
    const component::Hazard hazard = protect(exported, resolved, range.size());
    if (!hazard) return why_unprotected(exported, resolved);
    return component::Alias{.address = reinterpret_cast<std::uintptr_t>(resolved.bytes),
                            .hold = std::move(resolved.pool).untyped().into_handle(),
                            .hazard = hazard};
  }
  void unmap(void* hold) noexcept override { ranges::Hold::from_handle(hold); }
  bool is_current(void* hold) const noexcept override {
    const MappedPool& pool = ranges::Held<MappedPool>::value_in(ranges::Hold::entry_of(hold));
    return !directory_.is_open() || directory_.lists(pool.payload);
  }

  Result<void> reaches(const RemoteBuffer& exported, Range range) override {
    ListedPool listed;
    return component::is_all_memory(exported.buffer) ? find_listed(exported.id, range, listed)
                                                     : Result<void>{};
  }

  Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) override {
    Resolved resolved;
    const Range range = Range::of(exported.buffer.address() + offset, to.size());
    PINYARD_TRY(resolve(exported, range, resolved));
    PINYARD_TRY(transfer(to, {resolved.bytes, to.size()}));
    if (!component::is_all_memory(exported.buffer)) return {};
    // The copy precedes the check: other members may reuse the blocks of one that has left.
    if constexpr (!under_tsan) std::atomic_thread_fence(std::memory_order_acquire);
    if (directory_.lists(resolved.pool->payload)) [[likely]] {
      return {};
    }
    return Error::literal(Errc::stale, "the owner ended the pool during the read");
  }
  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    Resolved resolved;
    const Range range = Range::of(exported.buffer.address() + offset, from.size());
    PINYARD_TRY(resolve(exported, range, resolved));
    const component::Hazard hazard = protect(exported, resolved, from.size());
    if (!hazard) return why_unprotected(exported, resolved);
    const AtScopeEnd release{[&] { hazard.release(); }};
    return transfer({resolved.bytes, from.size()}, from);
  }

  void invalidate(CacheKey key) noexcept override {
    ++invalidations_;
    table_.retire(space_, MappedPools::range_of(key));
  }
  void owner_gone() noexcept override {
    ++invalidations_;
    table_.retire(space_);
  }
  void drop_idle() noexcept override { (void)table_.evict_all(space_); }

 private:
  struct Resolved {
    ranges::Held<MappedPool> pool;
    std::byte* bytes = nullptr;  // of the range
  };

  [[gnu::always_inline]] Result<void> resolve(const RemoteBuffer& exported, Range range,
                                              Resolved& resolved) {
    ListedPool listed;
    PoolPayload& payload = listed.payload;
    if (exported.payload.size() == sizeof payload) {
      std::memcpy(&payload, exported.payload.data(), sizeof payload);
    } else if (component::is_all_memory(exported.buffer)) {
      PINYARD_TRY(find_listed(exported.id, range, listed));
    } else {
      return Error::literal(Errc::corrupt, "the handle names no pool");
    }
    resolved.pool = table_.find(space_, MappedPools::range_of(payload.pool));
    if (!resolved.pool) [[unlikely]] {
      PINYARD_TRY(map_pool(exported, listed, resolved.pool));
    }
    const std::uint64_t offset = range.begin - payload.base;
    if (!fits(offset, range.size(), resolved.pool->size())) [[unlikely]] {
      return Error::literal(Errc::corrupt, "the handle names bytes outside its pool");
    }
    resolved.bytes = resolved.pool->data() + offset;
    return {};
  }

  bool is_live(const RemoteBuffer& exported, const MappedPool& pool) const noexcept {
    return owner_.is_live(exported.id) &&
           (!component::is_all_memory(exported.buffer) || directory_.lists(pool.payload));
  }

  // The export may have ended, and its block been freed, before the hazard could be seen.
  [[gnu::always_inline]] component::Hazard protect(const RemoteBuffer& exported,
                                                   const Resolved& resolved, std::size_t size) {
    const MappedPool& pool = *resolved.pool;
    const component::Hazard hazard = pool.borrower->protect(resolved.bytes - pool.data(), size);
    if (is_live(exported, pool)) [[likely]] {
      return hazard;
    }
    hazard.release();
    return {};
  }

  [[gnu::cold]] Error why_unprotected(const RemoteBuffer& exported,
                                      const Resolved& resolved) const noexcept {
    if (!is_live(exported, *resolved.pool))
      return Error::literal(Errc::stale, "the export, or its pool, has ended");
    return Error::literal(Errc::unsupported, "the pool has its limit of borrowers");
  }

  [[gnu::always_inline]] Result<void> find_listed(component::ExportId id, Range range,
                                                  ListedPool& listed) {
    PINYARD_TRY(directory_.open(owner_, id));
    if (directory_.find(range, listed)) return {};
    return Error::literal(Errc::unsupported, "the range is not within a shared pool");
  }

  [[gnu::cold]] Result<void> map_pool(const RemoteBuffer& exported, const ListedPool& listed,
                                      ranges::Held<MappedPool>& pool) {
    const PoolPayload& payload = listed.payload;
    const std::uint64_t invalidations_before = invalidations_.load();
    auto shared = component::is_all_memory(exported.buffer)
                      ? directory_.fetch_pool(owner_, exported.id, listed)
                      : owner_.fetch(exported.id, 0);
    PINYARD_TRY(shared);
    const auto file_size = os::file_size(shared->file.get());
    PINYARD_TRY(file_size);
    if (*file_size < shared->size || !std::has_single_bit(payload.page_size)) {
      return Error::literal(Errc::corrupt, "the pool's file is not as its owner describes it");
    }
    // Aligned as the owner's is, or the file's huge pages would be mapped as small ones.
    auto opened = pool::Borrower::open(std::move(shared->file), shared->size,
                                       std::max(os::huge_page_size(), payload.page_size));
    PINYARD_TRY(opened);

    const Range place = MappedPools::range_of(payload.pool);
    pool = table_.insert(space_, place,
                         {std::move(opened->mapping), payload, std::move(opened->borrower)});
    // The invalidation of this pool's end may have come while it was not yet in the table.
    if (invalidations_.load() != invalidations_before) table_.retire(space_, place);
    table_.trim({settings::mapped_max_pools.get(), SIZE_MAX});
    (void)table_.find(space_, place);  // a first hit makes system calls; let this use pay for them
    return {};
  }

  Result<void> transfer(Buffer to, Buffer from) const {
    if (to.memory() != from.memory()) [[unlikely]] {
      return copy(to, from);
    }
    auto* target = reinterpret_cast<std::byte*>(to.address());
    const auto* source = reinterpret_cast<const std::byte*>(from.address());
    const auto step = [&](std::size_t done, std::size_t size) -> Result<void> {
      copying::copy_chunk(target + done, source + done, size, from.size());
      return {};
    };
    return copying::in_chunks(owner_, from.size(), settings::copy_chunk_size.get(), step);
  }

  component::Remote& owner_;
  ranges::Table<MappedPool>& table_;
  const ranges::Space space_;
  std::atomic<std::uint64_t> invalidations_{0};
  RemoteDirectory directory_;  // opened by the first use of an export of all memory
};

class MappedMechanism final : public component::Mechanism {
 public:
  MappedMechanism() noexcept
      : Mechanism{{.name = "mapped", .priority = 90, .checkpoint_ready = true},
                  {.any_local_memory = true}} {}

  Result<std::unique_ptr<component::Exporter>> make_exporter(
      component::Subscribers& subscribers) override {
    return std::make_unique<PoolExporter>(subscribers);
  }
  // The connection's own tables were passed and mapped just as a pool will be: that was the trial.
  Result<std::unique_ptr<component::Link>> connect(component::Remote& owner, Wire) override {
    return std::make_unique<PoolLink>(owner);
  }
};

}  // namespace

component::Mechanism& mapped_mechanism() noexcept { return immortal<MappedMechanism>(); }

}  // namespace pinyard::backends
