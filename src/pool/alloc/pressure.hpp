// Bounds what a member does about a full pool, so that neither the pool's size nor its members make
// a refusal slow, and a member that retries does not slow the others.
#pragma once

#include <atomic>
#include <chrono>

#include "base/deadline.hpp"
#include "pool/recovery/reclaim.hpp"

namespace pinyard::pool {

class Pressure {
 public:
  // How long after a revocation a request that keeps failing may revoke again.
  static constexpr std::chrono::milliseconds revocation_interval{1};

  // Without the lock. Looks at every member of a small pool. In a large one it takes turns, and
  // looks at more of them the longer the last call was ago.
  // Those whose reads may still land are left out, and go to `late`.
  MemberSet find_dead(const Membership& self, MemberSet* late = nullptr) noexcept;

  // These two are under the pool's lock.
  bool may_revoke(std::size_t size) noexcept;
  void note_success(std::size_t size) noexcept {
    if (size == size_) revocations_ = 0;
  }

 private:
  std::atomic<MemberId> last_probed_ = nobody;
  std::atomic<Deadline::Clock::time_point> probed_at_ = Deadline::Clock::time_point{};

  std::size_t size_ = 0;      // of the last request that revoked
  unsigned revocations_ = 0;  // for that size, since it last succeeded
  Deadline::Clock::time_point revoked_at_;
};

// Whether the pool has few blocks, and would be within its size with this one but for rounding and
// partly used slabs. Under the lock.
bool deserves_headroom(const Metadata& metadata, std::size_t size) noexcept;

// Says where the pool's space is. Under the lock.
[[gnu::cold]] Error refusal(PoolLock& lock, Errc code, std::size_t size,
                            std::size_t alignment) noexcept;

}  // namespace pinyard::pool
