// Carries lost ranges from hooks, signal handlers and the userfaultfd reader to ordinary context.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/range.hpp"

namespace pinyard::watch {

struct Loss {
  Range pages;                // whole pages, and at least one
  bool still_mapped = false;  // as after MADV_DONTNEED: the mapping is the same, and still watched
};

// Any number of producers, none of which ever waits, and one consumer at a time. Nothing is
// dropped: what does not fit is folded into one range that spans it all.
class LossQueue {
 public:
  static constexpr std::size_t capacity = 8192;

  // Returns how many losses are waiting.
  std::size_t push(Loss loss) noexcept;

  // Visits every loss whose push() has returned, even behind a producer that is still busy.
  template <class Visitor>
  void drain(Visitor visit) noexcept {
    const std::uint64_t tail = tail_.load();
    for (std::uint64_t position = head_.load(); position != tail; ++position) {
      if (const auto loss = take(position)) visit(*loss);
    }
    recycle(tail);
    if (const auto loss = take_overflow()) visit(*loss);
  }

 private:
  struct Slot {
    std::atomic<std::uintptr_t> begin;
    std::atomic<std::uintptr_t> state;  // unwritten, taken, or the loss's end and flag
  };

  [[nodiscard]] bool repeats_last(Loss loss, std::uint64_t tail) const noexcept;
  void overflow(Range pages) noexcept;
  std::optional<Loss> take(std::uint64_t position) noexcept;
  std::optional<Loss> take_overflow() noexcept;
  void recycle(std::uint64_t tail) noexcept;

  std::atomic<std::uint64_t> head_{0};
  std::atomic<std::uint64_t> tail_{0};
  std::atomic<std::uint64_t> overflow_{0};  // first granule and end granule, 32 bits each
  std::array<Slot, capacity> slots_{};
};

}  // namespace pinyard::watch
