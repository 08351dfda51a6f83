// Blocks of shared pools. The borrower maps the pool's whole file at first use, and from then on
// needs neither the kernel nor the owner.
#include <bit>
#include <cstring>

#include "backends/mapped/pool_directory.hpp"
#include "backends/mechanisms.hpp"
#include "base/lifetime.hpp"
#include "base/sanitizers.hpp"
#include "copying/mapped_copy.hpp"
#include "os/mapping.hpp"
#include "os/pages.hpp"
#include "pool/member/borrower.hpp"
#include "ranges/table.hpp"
#include "settings/share.hpp"

namespace pinyard::backends {
namespace {

using component::CacheKey;
using component::Direction;
using component::RemoteBuffer;

struct MappedPool : os::Mapping {
  PoolPayload payload;
  std::unique_ptr<pool::Borrower> borrower;
  os::Mapping read_only;  // the same file again, for Views; empty if there was no room for it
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
  Result<component::Alias> map_range(const RemoteBuffer& exported, Range range,
                                     Access access) override {
    Resolved resolved;
    PINYARD_TRY(resolve(exported, range, resolved));
    const MappedPool& pool = *resolved.pool;
    const os::Mapping& mapping = allows(access, Access::remote_write) ? pool : pool.read_only;
    if (!mapping) [[unlikely]] {
      table_.retire(space_,
                    MappedPools::range_of(pool.payload.pool));  // so the next call tries anew
      return Error{Errc::unsupported, "no address space for a read-only mapping of the pool",
                   ENOMEM};
    }
    const component::Hazard hazard = protect_if_live(exported, resolved, range.size());
    if (!hazard) return why_unprotected(exported, resolved);
    return component::Alias{.address = mapping.range().begin + resolved.offset,
                            .hold = std::move(resolved.pool).untyped().into_handle(),
                            .hazard = hazard};
  }
  void unmap(void* hold) noexcept override { ranges::Hold::from_handle(hold); }
  // A count, since a thread has few hazard pointers for the table.
  void* prolong(void* hold) noexcept override {
    return ranges::Hold{&ranges::Hold::from_handle(hold).into_reference(), nullptr}.into_handle();
  }
  component::Hazard protect(void* hold, Range viewed) override {
    const MappedPool& pool = ranges::Held<MappedPool>::value_in(ranges::Hold::entry_of(hold));
    const os::Mapping& mapping = pool.range().contains(viewed.begin) ? pool : pool.read_only;
    return pool.borrower->protect(viewed.begin - mapping.range().begin, viewed.size());
  }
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
    return copy_range<Direction::read>(exported, offset, to);
  }
  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    return copy_range<Direction::write>(exported, offset, from);
  }
  Result<void> copy_list(Direction direction, const RemoteBuffer& exported,
                         const component::List& list) override {
    // After share_all() the rows may lie in several pools.
    if (!list.on_host || !reaches(exported, list.hull)) {
      return Link::copy_list(direction, exported, list);
    }
    return with_mapped(direction, exported, list.hull, [&](const copying::MappedExport& mapped) {
      return copying::copy_list(direction, mapped, list);
    });
  }

  void invalidate(CacheKey key) noexcept override {
    ++invalidations_;
    table_.retire(space_, MappedPools::range_of(key));
  }
  void forget_all() noexcept override {
    ++invalidations_;
    table_.retire(space_);
  }
  void drop_idle() noexcept override { (void)table_.evict_all(space_); }

 private:
  struct Resolved {
    ranges::Held<MappedPool> pool;
    std::size_t offset = 0;  // of the range, in the pool's file
  };

  template <Direction direction>
  Result<void> copy_range(const RemoteBuffer& exported, std::size_t offset, const Buffer& local) {
    const Range offsets{offset, offset + local.size()};
    return with_mapped(
        direction, exported, offsets, [&](const copying::MappedExport& mapped) -> Result<void> {
          if (local.memory() == Memory::host) [[likely]] {
            return copying::copy_range(direction, mapped, offset, local);
          }
          if (!owner_.is_live(exported.id)) return copying::export_ended();
          const Buffer there{Memory::host, mapped.origin + offset, local.size()};
          return direction == Direction::read ? copy(local, there) : copy(there, local);
        });
  }

  template <class Copy>
  [[gnu::always_inline]] Result<void> with_mapped(Direction direction, const RemoteBuffer& exported,
                                                  Range offsets, Copy copy_bytes) {
    Resolved resolved;
    PINYARD_TRY(resolve(
        exported, Range::of(exported.buffer.address() + offsets.begin, offsets.size()), resolved));
    const copying::MappedExport mapped{
        owner_, exported.id, resolved.pool->range().begin + resolved.offset - offsets.begin};
    if (direction == Direction::write) {
      const component::Hazard hazard = protect_if_live(exported, resolved, offsets.size());
      if (!hazard) return why_unprotected(exported, resolved);
      const AtScopeEnd release{[&] { hazard.release(); }};
      return copy_bytes(mapped);
    }
    PINYARD_TRY(copy_bytes(mapped));
    if (!component::is_all_memory(exported.buffer)) return {};
    // The copy precedes the check: other members may reuse the blocks of one that has left.
    if constexpr (!under_tsan) std::atomic_thread_fence(std::memory_order_acquire);
    if (directory_.lists(resolved.pool->payload)) [[likely]] {
      return {};
    }
    return Error::literal(Errc::stale, "the owner ended the pool during the read");
  }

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
    resolved.offset = offset;
    return {};
  }

  bool is_live(const RemoteBuffer& exported, const MappedPool& pool) const noexcept {
    return owner_.is_live(exported.id) &&
           (!component::is_all_memory(exported.buffer) || directory_.lists(pool.payload));
  }

  // The export may have ended, and its block been freed, before the hazard could be seen.
  [[gnu::always_inline]] component::Hazard protect_if_live(const RemoteBuffer& exported,
                                                           const Resolved& resolved,
                                                           std::size_t size) {
    const MappedPool& pool = *resolved.pool;
    const component::Hazard hazard = pool.borrower->protect(resolved.offset, size);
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
    const std::size_t alignment = std::max(os::huge_page_size(), payload.page_size);
    // The writable mapping comes first, since transfers can do without the other.
    auto opened = pool::Borrower::open(shared->file.get(), shared->size, alignment);
    PINYARD_TRY(opened);
    os::Mapping read_only = os::Mapping::create({.size = shared->size,
                                                 .fd = shared->file.get(),
                                                 .alignment = alignment,
                                                 .protection = PROT_READ})
                                .value_or(os::Mapping{});

    const Range place = MappedPools::range_of(payload.pool);
    pool = table_.insert(
        space_, place,
        {std::move(opened->mapping), payload, std::move(opened->borrower), std::move(read_only)});
    // The invalidation of this pool's end may have come while it was not yet in the table.
    if (invalidations_.load() != invalidations_before) table_.retire(space_, place);
    table_.trim({settings::mapped_max_pools.get(), SIZE_MAX});
    (void)table_.find(space_, place);  // a first hit makes system calls; let this use pay for them
    return {};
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
                  {.any_local_memory = true, .writes = component::Writes::fenced}} {}

  Result<std::unique_ptr<component::Exporter>> make_exporter(
      component::Subscribers& subscribers) override {
    return make_pool_exporter(subscribers);
  }
  // The connection's own tables were passed and mapped just as a pool will be: that was the trial.
  Result<std::unique_ptr<component::Link>> connect(component::Remote& owner) override {
    return std::make_unique<PoolLink>(owner);
  }
};

}  // namespace

component::Mechanism& mapped_mechanism() noexcept { return immortal<MappedMechanism>(); }

}  // namespace pinyard::backends
