// A set of addresses that a memory hook can read: no lock, no allocation and no waiting.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/range.hpp"

namespace pinyard::watch {

enum class Overlap : std::uint8_t {
  none,
  partial,
  whole,
  unknown,  // an edit is under way
};

// Sorted spans that neither overlap nor touch, under a sequence lock.
class RangeSet {
 public:
  static constexpr std::size_t capacity = std::size_t{1} << 16;

  // One at a time. Readers are told Overlap::unknown for as long as it lives.
  class Edit {
   public:
    explicit Edit(RangeSet& set) noexcept;
    Edit(const Edit&) = delete;
    Edit& operator=(const Edit&) = delete;
    ~Edit();

    // False, with nothing changed, if the set is full.
    [[nodiscard]] bool insert(Range range) noexcept;

    // Returns what it cleared: `range`, or more if a full set had no room for both remnants.
    Range erase(Range range) noexcept;
    void clear() noexcept { set_.size_.store(0, std::memory_order_release); }

   private:
    RangeSet& set_;
  };

  [[nodiscard]] Overlap overlap(Range range) const noexcept {
    const std::uint64_t version = version_.load(std::memory_order_acquire);
    const Overlap answer = size() == 0 ? Overlap::none : search(range);
    const bool steady = version % 2 == 0 && version == version_.load(std::memory_order_relaxed);
    return steady ? answer : Overlap::unknown;
  }

  // For the editing thread only.
  [[nodiscard]] std::size_t size() const noexcept { return size_.load(std::memory_order_acquire); }
  [[nodiscard]] Range at(std::size_t index) const noexcept;
  [[nodiscard]] Range first_within(Range range) const noexcept;  // empty if there is none
  // `range` and the spans that it overlaps or touches.
  [[nodiscard]] Range extended(Range range) const noexcept;
  // All between the spans on either side of a range that overlaps none.
  [[nodiscard]] Range gap_around(Range range) const noexcept;

 private:
  struct Span {
    std::uintptr_t begin;
    std::uintptr_t end;
  };

  [[nodiscard]] Overlap search(Range range) const noexcept;
  [[nodiscard]] std::size_t first_ending_after(std::uintptr_t address) const noexcept;
  void put(std::size_t index, Range range) noexcept;
  void resize_gap(std::size_t first, std::size_t last, std::size_t count) noexcept;

  std::atomic<std::uint64_t> version_{0};  // odd during an edit
  std::atomic<std::size_t> size_{0};
  mutable std::array<Span, capacity> spans_;  // left untouched until used, so it costs no memory
};

}  // namespace pinyard::watch
