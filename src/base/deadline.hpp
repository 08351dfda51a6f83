#pragma once

#include <algorithm>
#include <chrono>
#include <climits>

namespace pinyard {

// The end of a wait. Any duration is safe: a negative one has passed, a huge one never does.
class Deadline {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Deadline(std::chrono::nanoseconds wait) noexcept {
    const auto now = Clock::now();
    end_ = now + std::clamp(wait, std::chrono::nanoseconds::zero(), Clock::time_point::max() - now);
  }
  static Deadline now() noexcept { return Deadline{std::chrono::nanoseconds::zero()}; }
  static Deadline never() noexcept { return Deadline{std::chrono::nanoseconds::max()}; }

  bool passed() const noexcept { return Clock::now() >= end_; }
  std::chrono::nanoseconds left() const noexcept {
    return std::max(end_ - Clock::now(), std::chrono::nanoseconds::zero());
  }
  // For poll(): rounded up.
  int milliseconds_left() const noexcept {
    const auto most = std::chrono::nanoseconds{std::chrono::milliseconds{INT_MAX}};
    return static_cast<int>(
        std::chrono::ceil<std::chrono::milliseconds>(std::min(left(), most)).count());
  }

 private:
  Clock::time_point end_;
};

}  // namespace pinyard
