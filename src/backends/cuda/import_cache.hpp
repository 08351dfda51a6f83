// Keeps imports open, because opening one takes far longer than most transfers. All owners share
// one table and its limits; an entry lies at the allocation's addresses in its owner.
#pragma once

#include <atomic>
#include <cstdint>

#include "backends/cuda/import.hpp"
#include "base/mutex.hpp"
#include "ranges/table.hpp"

namespace pinyard::cuda {

struct CachedImport {
  std::uint64_t owner = 0;
  std::uint64_t buffer_id = 0;
  component::CacheKey key = 0;
  Import import;
};

// Keeps an import open. End it with ImportCache::release().
using HeldImport = ranges::Held<CachedImport>;

// The imports from one owner. Any number of threads at once.
class ImportCache {
 public:
  explicit ImportCache(component::Remote& owner) noexcept;
  ImportCache(const ImportCache&) = delete;
  ImportCache& operator=(const ImportCache&) = delete;
  ~ImportCache() { invalidate_all(); }

  // Takes no lock. Empty on a miss.
  HeldImport find(const Payload& payload, ImportTarget target) const;
  Result<HeldImport> open(const Payload& payload, ImportTarget target, component::ExportId id);
  static void release(ranges::Hold hold) noexcept;

  // These close idle imports now, and held ones at their release.
  void invalidate(component::CacheKey key) noexcept;
  void invalidate_all() noexcept;

 private:
  ranges::Space space(ImportTarget target) const noexcept;
  bool serves(const HeldImport& held, const Payload& payload) const noexcept;
  bool may_have(component::CacheKey key, ranges::Space where) const noexcept;
  HeldImport search(const Payload& payload, ImportTarget target) const;
  Result<Import> open_with_retry(const Payload& payload, ImportTarget target,
                                 component::ExportId id);

  component::Remote& owner_;
  const std::uint64_t number_;
  std::atomic<std::uint64_t> gpus_used_{0};  // a bit for each
  Mutex opening_;  // so that racing threads share one import; invalidate() never takes it
};

}  // namespace pinyard::cuda
