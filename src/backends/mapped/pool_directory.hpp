// Where the shared pools of a process lie, for the peers of an endpoint that shares all its memory.
// The owner writes it and every peer maps it, so a peer finds the pool of an address by itself.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "base/range.hpp"
#include "component/mechanism.hpp"
#include "os/kept_descriptor.hpp"
#include "os/mapping.hpp"
#include "pool/shared_region.hpp"

namespace pinyard::backends {

// What a peer needs to map a pool.
struct PoolPayload {
  component::CacheKey pool = 0;
  std::uint64_t base = 0;  // the owner's address of the file's first byte
  std::uint64_t page_size = 0;
};

struct ListedPool {
  PoolPayload payload;
  std::uint32_t file_index = 0;  // for Remote::fetch(); a later pool may get it again
};

// Two sorted lists. The owner fills the one that is not in use and then switches, so a peer never
// waits for an owner that has stopped or died half way.
struct DirectoryLayout {
  static constexpr std::size_t capacity = 65536;  // more than a process has mappings
  static constexpr std::uint32_t own_file_index = UINT32_MAX;

  // Stores release and loads acquire: whoever sees a word of a later list sees a later version.
  struct Entry {
    std::atomic<std::uint64_t> begin;  // of the extent
    std::atomic<std::uint64_t> end;
    std::atomic<std::uint64_t> key;
    std::atomic<std::uint64_t> base;
    std::atomic<std::uint64_t> page_size;
    std::atomic<std::uint32_t> file_index;
  };

  std::atomic<std::uint64_t> version;  // its lowest bit is the list in use
  std::array<std::atomic<std::uint32_t>, 2> counts;
  std::array<std::array<Entry, 2>, capacity> entries;  // side by side, so few pools take one page
};

// The owner's side. It follows the pools of this process for as long as it lives.
class PoolDirectory final : pool::RegionObserver {
 public:
  static Result<std::unique_ptr<PoolDirectory>> create(component::Subscribers& subscribers);
  PoolDirectory(os::Descriptor file, os::Mapping mapping, component::Subscribers& subscribers);
  ~PoolDirectory();

  // The directory's own file, or that of a pool in it.
  Result<component::SharedFile> file(std::uint32_t index) const;

 private:
  void regions_changed(const pool::SharedPools& pools) noexcept override;
  void passed_region_ended(const pool::SharedRegion& region) noexcept override;

  const os::KeptDescriptor file_;
  const os::Mapping mapping_;
  component::Subscribers& subscribers_;
  std::uint64_t version_ = 0;  // observers are called one at a time
};

std::unique_ptr<component::Exporter> make_pool_exporter(component::Subscribers& subscribers);

// A peer's side, for any number of threads. All that it reads is unchecked input.
class RemoteDirectory {
 public:
  RemoteDirectory() noexcept = default;
  RemoteDirectory(const RemoteDirectory&) = delete;
  RemoteDirectory& operator=(const RemoteDirectory&) = delete;

  Result<void> open(component::Remote& owner, component::ExportId id) {
    if (is_open()) [[likely]] {
      return {};
    }
    return fetch(owner, id);
  }
  // Pairs with the compare-and-swap in fetch().
  bool is_open() const noexcept { return layout_.load(std::memory_order_acquire) != nullptr; }

  // ---- Once it is open

  // The pool whose extent holds all of the range.
  [[gnu::always_inline]] bool find(Range range, ListedPool& pool) const noexcept {
    Range extent;
    pool = first_ending_after(range.begin, extent);
    return !extent.empty() && extent.contains(range);
  }

  [[gnu::always_inline]] bool lists(const PoolPayload& pool) const noexcept {
    Range extent;
    return first_ending_after(pool.base, extent).payload.pool == pool.pool;
  }

  Result<component::SharedFile> fetch_pool(component::Remote& owner, component::ExportId id,
                                           const ListedPool& pool) const;

 private:
  [[gnu::cold]] Result<void> fetch(component::Remote& owner, component::ExportId id);

  // Zeroes if there is none.
  [[gnu::always_inline]] ListedPool first_ending_after(std::uintptr_t address,
                                                       Range& extent) const noexcept {
    constexpr auto acquire = std::memory_order_acquire;
    const DirectoryLayout& layout = *layout_.load(acquire);
    for (;;) {
      const std::uint64_t version = layout.version.load(acquire);
      const std::size_t list = version % 2;
      const std::size_t count =
          std::min<std::size_t>(layout.counts[list].load(acquire), DirectoryLayout::capacity);
      // Not std::partition_point: a list that is being rewritten is not sorted.
      std::size_t low = 0;
      for (std::size_t high = count; low < high;) {
        const std::size_t middle = (low + high) / 2;
        if (layout.entries[middle][list].end.load(acquire) <= address) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      ListedPool pool;
      extent = {};
      if (low < count) {
        const DirectoryLayout::Entry& entry = layout.entries[low][list];
        extent = {entry.begin.load(acquire), entry.end.load(acquire)};
        pool = {{entry.key.load(acquire), entry.base.load(acquire), entry.page_size.load(acquire)},
                entry.file_index.load(acquire)};
      }
      if (layout.version.load(acquire) == version) [[likely]] {
        return pool;
      }
    }
  }

  std::atomic<const DirectoryLayout*> layout_{nullptr};
  os::Mapping mapping_;  // set once, by the thread that set layout_
};

}  // namespace pinyard::backends
