#include "backends/cuda/import_cache.hpp"

#include <algorithm>
#include <bit>
#include <chrono>

#include "os/fork.hpp"
#include "os/futex.hpp"
#include "settings/cuda.hpp"

namespace pinyard::cuda {
namespace {

class AllImports {
 public:
  ranges::Table<CachedImport> table;

  void make_room(std::size_t bytes) noexcept {
    newest_bytes_.store(bytes, std::memory_order_relaxed);
    table.trim(limit() - ranges::Usage{1, bytes});
  }

  // Held imports may exceed the limits. Each release then tries again.
  void enforce_limit() noexcept {
    over_limit_.store(false, std::memory_order_relaxed);
    table.trim(limit());
    if (!limit().covers(table.usage())) over_limit_.store(true, std::memory_order_relaxed);
  }
  bool over_limit() const noexcept { return over_limit_.load(std::memory_order_relaxed); }

 private:
  // The newest import always fits, or one that is too large would be opened for each transfer.
  ranges::Usage limit() const noexcept {
    std::size_t bytes = settings::cuda_max_import_bytes.get();
    if (bytes == 0) {
      for (const Gpu& gpu : gpus()) bytes += gpu.bytes;
    }
    return {settings::cuda_max_imports.get(),
            std::max(bytes, newest_bytes_.load(std::memory_order_relaxed))};
  }

  std::atomic<std::size_t> newest_bytes_{0};
  std::atomic<bool> over_limit_{false};
};

constinit os::PerProcess<AllImports> all_imports;
constinit std::atomic<std::uint64_t> owners_so_far{0};

}  // namespace

ImportCache::ImportCache(component::Remote& owner) noexcept
    : owner_{owner}, number_{owners_so_far.fetch_add(1, std::memory_order_relaxed)} {}

// Spaces repeat after 2^25 connections, which is why an entry also names its owner.
ranges::Space ImportCache::space(ImportTarget target) const noexcept {
  const std::uint64_t on_gpu = number_ * max_gpus + static_cast<unsigned>(target.gpu);
  return static_cast<ranges::Space>(2 * on_gpu + (target.read_only ? 1 : 0));
}

bool ImportCache::serves(const HeldImport& held, const Payload& payload) const noexcept {
  return held->owner == number_ && held->buffer_id == payload.buffer_id &&
         held.range() == payload.allocation && held->import.context().alive();
}

HeldImport ImportCache::find(const Payload& payload, ImportTarget target) const {
  HeldImport held = all_imports->table.find(space(target), payload.allocation);
  if (held && serves(held, payload)) return held;
  return {};
}

// Runs of virtual-memory segments may overlap, and find() sees only one of them.
HeldImport ImportCache::search(const Payload& payload, ImportTarget target) const {
  for (HeldImport& held : all_imports->table.overlapping(space(target), payload.allocation)) {
    if (serves(held, payload)) return std::move(held);
  }
  return {};
}

Result<HeldImport> ImportCache::open(const Payload& payload, ImportTarget target,
                                     component::ExportId id) {
  const Lock lock{opening_};
  if (HeldImport held = search(payload, target)) return held;

  // The driver refuses a handle while it maps what the owner had at those addresses before.
  AllImports& all = *all_imports;
  if (payload.method == ImportMethod::memory_handle &&
      !all.table.evict_all(space(target), payload.allocation)) {
    all.table.retire(space(target), payload.allocation);
  }
  all.make_room(payload.allocation.size());
  auto opened = open_with_retry(payload, target, id);
  PINYARD_TRY(opened);

  gpus_used_.fetch_or(std::uint64_t{1} << target.gpu);
  HeldImport held = all.table.insert(space(target), payload.allocation,
                                     {number_, payload.buffer_id, payload.key, *std::move(opened)});
  // The purge of a dead owner's imports may have run before the insert.
  if (!owner_.alive()) invalidate_all();
  all.enforce_limit();
  return held;
}

// What is in the way may have come over another connection to the same process, or from others. And
// another thread may hold it for a moment, to look it up or to close it.
Result<Import> ImportCache::open_with_retry(const Payload& payload, ImportTarget target,
                                            component::ExportId id) {
  const auto is_blocked = [](const Error& error) {
    return error.code() == Errc::busy || error.code() == Errc::exhausted ||
           error.native() == CUDA_ERROR_MAP_FAILED;
  };
  if (auto first = Import::open(payload, target, owner_, id); first || !is_blocked(first.error())) {
    return first;
  }
  for (const Deadline timeout{std::chrono::seconds{1}};;) {
    const bool last_try = timeout.passed();
    all_imports->table.trim({});
    auto again = Import::open(payload, target, owner_, id);
    if (again || again.error().code() != Errc::busy) return again;
    if (last_try) {
      return with_context(again.error(), "the owner has reused the GPU address ",
                          Hex{payload.allocation.begin},
                          ", and its earlier memory is still mapped here; end the View of that");
    }
    os::sleep_for(std::chrono::milliseconds{1});
  }
}

void ImportCache::release(ranges::Hold hold) noexcept {
  hold.reset();
  AllImports* all = all_imports.existing();
  if (all != nullptr && all->over_limit()) all->enforce_limit();
}

bool ImportCache::may_have(component::CacheKey key, ranges::Space where) const noexcept try {
  const auto found = all_imports.existing()->table.overlapping(where, start_of(key));
  // A run of segments bears only its first one's key, but must go with any of them.
  return std::any_of(found.begin(), found.end(), [&](const HeldImport& held) {
    return held->key == key || held->import.method() == ImportMethod::descriptors;
  });
} catch (const std::bad_alloc&) {
  return true;
}

void ImportCache::invalidate(component::CacheKey key) noexcept {
  for (std::uint64_t used = gpus_used_.load(); used != 0; used &= used - 1) {
    for (const bool read_only : {false, true}) {
      const ranges::Space where = space({std::countr_zero(used), read_only});
      if (may_have(key, where)) all_imports.existing()->table.retire(where, start_of(key));
    }
  }
}

void ImportCache::invalidate_all() noexcept {
  for (std::uint64_t used = gpus_used_.load(); used != 0; used &= used - 1) {
    for (const bool read_only : {false, true}) {
      all_imports.existing()->table.retire(space({std::countr_zero(used), read_only}));
    }
  }
}

}  // namespace pinyard::cuda
