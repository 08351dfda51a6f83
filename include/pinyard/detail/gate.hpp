// The one word that a cache hit must load before it trusts an entry.
#pragma once

#include <atomic>
#include <cstdint>

namespace pinyard::detail {

// The word lives on a page that fork() wipes, and a child takes a new page for its own caches, so
// an inherited gate never opens again.
class Gate {
 public:
  using Word = std::atomic<std::uint64_t>;
  static constexpr std::uint64_t open = 1;

  explicit constexpr Gate(const Word& word) noexcept : word_(&word) {}

  // Pairs with the release that reopens the gate: lost entries are out of every index by then.
  [[nodiscard]] bool is_open() const noexcept {
    return word_->load(std::memory_order_acquire) == open;
  }

  [[nodiscard]] bool forked() const noexcept { return word_->load(std::memory_order_relaxed) == 0; }

 private:
  const Word* word_;
};

}  // namespace pinyard::detail
