// One acquire() that found nothing: make room, watch, pin, publish. The lock is not held while the
// registrar runs, so two threads may register one range at once; the later supersedes the earlier.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cache/core.hpp"
#include "watch/watch.hpp"

namespace pinyard::cache {

struct Extent {
  Range range;
  Access access = Access::none;

  [[nodiscard]] bool includes(const Extent& other) const noexcept {
    return range.contains(other.range) && allows(access, other.access);
  }
};

class Miss {
 public:
  // `current`: every loss that concerns the request has been delivered.
  Miss(Core& core, const Request& request, bool current) noexcept;

  Result<ranges::Hold> serve();
  [[gnu::noinline]] Result<ranges::Hold> serve_after(const FirstTry& earlier);

 private:
  using Edit = ranges::Store::Edit;
  enum class Room : std::uint8_t { ready, ask_again, none };

  // What every miss runs through.
  Result<void> reserve();
  [[nodiscard]] bool fits_at_once(const Edit& edit) const noexcept;
  Result<void> pin() noexcept;
  Result<void> pin_host();
  watch::Coverage cover(Range pages) noexcept;
  Result<void> call_registrar() noexcept;
  void publish() noexcept;

  // For overlap, shortage and failure.
  [[gnu::noinline]] bool find_after_all(Edit& edit) noexcept;
  [[gnu::noinline]] void evict_overlapping(Edit& edit) noexcept;
  [[gnu::noinline]] void widen(Edit& edit) noexcept;
  [[gnu::noinline]] Room make_room(Edit& edit) noexcept;
  // The error, if another try is of no use.
  [[gnu::noinline]] Result<void> prepare_retry(const Error& error) noexcept;

  [[nodiscard]] Extent asked() const noexcept { return {request_.pages, request_.access}; }
  [[nodiscard]] bool widened() const noexcept { return !asked().includes(plan_); }

  Core& core_;
  const Request& request_;
  const std::uint64_t kind_;  // with the remote rights: only entries that agree in it are merged
  const bool current_;
  bool may_widen_;
  bool counted_ = false;
  bool patient_ = true;  // until a wait for another thread has run out
  unsigned shortages_ = 0;

  // Of the present attempt.
  std::uint64_t publications_seen_ = 0;
  std::uint64_t disposals_seen_ = 0;
  bool alone_ = false;  // no entry overlapped the request
  Extent plan_;
  ranges::Entry* entry_ = nullptr;
  bool watched_ = false;
  bool in_pool_ = false;
  ranges::Hold hold_;
};

}  // namespace pinyard::cache
