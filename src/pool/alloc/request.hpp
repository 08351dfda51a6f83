// One request for a block, and the ways to meet it.
#pragma once

#include <cstddef>
#include <optional>

#include "base/deadline.hpp"
#include "pool/alloc/core.hpp"
#include "pool/format/slabs.hpp"
#include "pool/member/pool_lock.hpp"

namespace pinyard::pool {

class Request {
 public:
  // The size and the alignment have been checked. `cache` is this thread's, or null.
  Request(Core& core, LocalCache* cache, std::size_t size, std::size_t alignment) noexcept;

  // Takes no lock. If true, allocation() has the block.
  bool from_own_slabs() noexcept;
  [[nodiscard]] const detail::Allocation& allocation() const noexcept { return allocation_; }

  // exhausted: no room.
  Result<detail::Allocation> run() noexcept;

  // For a caller that will wait. timed_out: no room now, or a stopped member has the lock.
  Result<detail::Allocation> run_until(const Deadline& deadline) noexcept;

  // After a failure: whether every free that could help from now on will notify the room event.
  [[nodiscard]] bool saw_everything() const noexcept { return saw_everything_; }

 private:
  Result<detail::Allocation> attempt(Errc when_full) noexcept;
  Result<bool> acquire_or_rescan(PoolLock& lock) noexcept;
  bool from_pool(PoolLock& lock) noexcept;
  bool from_headroom(PoolLock& lock) noexcept;
  bool from_slabs_of_threads(PoolLock& lock) noexcept;
  bool from_spans(PoolLock& lock) noexcept;
  bool from_slab(PoolLock& lock, const Span& slab) noexcept;
  bool as_exact_span(PoolLock& lock) noexcept;
  bool claim_in(const Span& span) noexcept;

  void open_slot(PoolLock& lock) noexcept;
  void judge_scarcity(PoolLock& lock) noexcept;
  void refill() noexcept;
  std::optional<Span> carve_slab(Spans& spans) const noexcept;
  [[nodiscard]] bool prefers_exact_span(const Spans& spans) const noexcept;
  [[nodiscard]] bool spares_gaps() const noexcept;
  [[nodiscard]] bool may_own(const Spans& spans) const noexcept;
  [[nodiscard]] bool would_grow() const noexcept;
  void note_growth(bool probed) const noexcept;
  [[nodiscard]] bool has_doubled() const noexcept;
  [[nodiscard]] bool has_class() const noexcept { return size_class_ < class_count; }
  [[nodiscard]] bool has_slab_list() const noexcept;
  [[nodiscard]] SlabList& slab_list() const noexcept {
    return cache_->entry->slab_lists[size_class_];
  }

  Core& core_;
  const Metadata& metadata_;
  LocalCache* cache_;
  std::size_t size_;
  std::size_t alignment_;
  State state_;
  unsigned size_class_ = class_count;
  const Deadline* deadline_ = nullptr;  // of a caller that will wait
  bool saves_room_ = false;             // at the cost of speed
  bool uses_headroom_ = false;
  bool saw_everything_ = true;
  detail::Allocation allocation_;
};

}  // namespace pinyard::pool
