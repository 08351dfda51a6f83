// The commonest miss, in a straight line: host memory that is watched already, and that no entry
// overlaps. Its steps are those of Miss, to which it leaves every other request, and every retry.
#pragma once

#include <cstdint>
#include <new>

#include "cache/core.hpp"
#include "watch/watch.hpp"

namespace pinyard::cache {

class PlainMiss {
 public:
  static Result<ranges::Hold> acquire(Core& core, const Buffer& buffer, Access access,
                                      const AcquireOptions& options) noexcept {
    namespace traits = detail::traits;
    const Range bytes{buffer.address(), buffer.address() + buffer.size()};
    const Range pages{bytes.begin & core.page_mask_, ((bytes.end - 1) | ~core.page_mask_) + 1};
    const bool is_null_or_empty = bytes.begin - 1 >= bytes.end - 1;
    if (buffer.memory() != Memory::host || options.keep != Keep::cached || !is_ready(core) ||
        !allows(detail::UntypedCache::grantable(buffer), access) || is_null_or_empty ||
        pages.size() > core.limits_.entry_bytes || pages.end == 0) [[unlikely]] {
      return core.acquire(buffer, access, options);
    }
    const std::uint64_t kind = traits::of(options);
    if (core.may_have(bytes.begin)) {
      if (ranges::Hold hit = core.try_find({bytes, traits::match(kind, access)})) return hit;
      return core.acquire(buffer, access, options);
    }

    PlainMiss miss(core);
    if (!miss.reserve(pages, kind | core.exposure_of(access) | traits::of(access))) [[unlikely]] {
      return core.acquire(buffer, access, options);
    }
    if (!watch::is_watched(pages, core.watch_)) [[unlikely]] {
      cancel(core, *miss.entry_, false);
      return core.acquire(buffer, access, options);
    }
    const Result<void> pinned = miss.pin({{Memory::host, pages.begin, pages.size()},
                                          access,
                                          (kind & traits::relaxed) == 0,
                                          options.tag});
    if (pinned) [[likely]] {
      if (ranges::Hold hold = miss.publish(); !ranges::is_stale(hold.entry())) [[likely]] {
        return hold;
      }
    } else {
      cancel(core, *miss.entry_, true);
    }
    const FirstTry earlier{pinned ? nullptr : &pinned.error(), miss.disposals_seen_};
    return core.acquire(buffer, access, options, &earlier);
  }

 private:
  using Edit = ranges::Store::Edit;

  explicit PlainMiss(Core& core) noexcept : core_(core) {}

  static bool is_ready(const Core& core) noexcept {
    return core.allows_plain_misses_.load(std::memory_order_relaxed) &&
           core.single_uses_.load(std::memory_order_relaxed) < Core::single_uses_before_deferring &&
           core.gate_.is_open() && !core.unpins_waiting_.load(std::memory_order_relaxed);
  }

  // In a full cache the first turn evicts, and the end of its Edit unpins.
  bool reserve(Range pages, std::uint64_t traits) noexcept {
    const ranges::Usage need{1, pages.size()};
    for (bool evicted = false;; evicted = true) {
      Edit edit(core_);
      if (core_.closed_ || edit.frozen() || edit.has_retired() || !edit.is_clear(pages))
          [[unlikely]] {
        return false;
      }
      if (core_.limits_.both.covers(edit.usage() + need)) [[likely]] {
        publications_seen_ = edit.publications();
        disposals_seen_ = edit.disposals();
        try {
          entry_ = &edit.reserve(pages, traits);
        } catch (const std::bad_alloc&) {
          return false;
        }
        return true;
      }
      if (evicted || !core_.limits_.hard.covers(need)) return false;
      core_.evict_for(edit, need, false);
      if (!edit.will_dispose()) return false;
    }
  }

  Result<void> pin(const PinRequest& request) noexcept {
    const CancelDeferred deferred;
    return core_.pin(request, *entry_);
  }

  ranges::Hold publish() noexcept {
    Edit edit(core_);
    ++core_.counts_.misses;
    if (edit.publications() != publications_seen_ && !ranges::is_stale(*entry_)) [[unlikely]] {
      Core::supersede(edit, *entry_, ranges::Retention::evictable);
    }
    return edit.publish(*entry_, ranges::Retention::evictable);
  }

  [[gnu::noinline]] static void cancel(Core& core, ranges::Entry& entry, bool counts) noexcept {
    Edit edit(core);
    edit.cancel(entry);
    core.counts_.misses += counts ? 1U : 0U;
  }

  Core& core_;
  ranges::Entry* entry_ = nullptr;
  std::uint64_t publications_seen_ = 0;
  std::uint64_t disposals_seen_ = 0;
};

}  // namespace pinyard::cache
