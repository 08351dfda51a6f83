// A process that maps a pool through a Peer, and so need not be a member.
//
// It publishes each range that it views or writes as a hazard in the pool's own table, where any
// member can see it after the owner has died. It shows that it is alive as a member does, by a lock
// on a byte of the file. A forked child does not keep that lock.
#pragma once

#include <memory>
#include <vector>

#include "base/mutex.hpp"
#include "component/hazard.hpp"
#include "os/file_lock.hpp"
#include "os/mapping.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {

// Any number of threads at once. It ends after its hazards, and before its mapping.
class Borrower {
 public:
  struct Opened {
    os::Mapping mapping;
    std::unique_ptr<Borrower> borrower;
  };

  // Maps a pool's file that its owner has passed. unsupported: it cannot be mapped or locked.
  static Result<Opened> open(int passed, std::size_t size, std::size_t alignment);

  Borrower(const Metadata& metadata, Serial serial) noexcept;
  Borrower(const Borrower&) = delete;
  Borrower& operator=(const Borrower&) = delete;
  ~Borrower();

  // For bytes at this offset of the file. No system call. Empty if the pool has no row left. May
  // throw std::bad_alloc.
  component::Hazard protect(std::size_t offset, std::size_t size) {
    const std::uint64_t value = encode(offset - metadata_.geometry().extent_offset, size);
    // Pairs with the release in protect_slowly().
    component::Hazard::Word* word = last_used_.load(std::memory_order_acquire);
    if (word != nullptr && try_publish(*word, value)) [[likely]] {
      return component::Hazard::exact(*word);
    }
    return protect_slowly(value);
  }

  // A hazard counts in grains: from bit 2 its length, and from bit 28 its start. The longest length
  // stands for the rest of the pool.
  static Range decode(std::uint64_t hazard) noexcept {
    const std::uint64_t length = hazard >> 2U & longest;
    return Range::of((hazard >> 28U) * grain, length == longest ? largest_pool : length * grain);
  }

 private:
  static constexpr std::uint64_t grain = detail::block_grain;
  static constexpr std::uint64_t longest = (std::uint64_t{1} << 26U) - 1;

  static std::uint64_t encode(std::size_t offset, std::size_t size) noexcept {
    const std::uint64_t length = divide_up(offset % grain + std::max<std::size_t>(size, 1), grain);
    return offset / grain << 28U | std::min(length, longest) << 2U;
  }

  // Sequentially consistent: the caller's look at its export comes afterwards.
  static bool try_publish(component::Hazard::Word& word, std::uint64_t value) noexcept {
    std::uint64_t vacant = 0;
    return word.load(std::memory_order_relaxed) == 0 && word.compare_exchange_strong(vacant, value);
  }

  component::Hazard protect_slowly(std::uint64_t value);
  Result<void> show_life(int passed);
  bool claim_row() PINYARD_REQUIRES(mutex_);
  void vacate_some_dead_rows(int file) const noexcept;

  std::atomic<component::Hazard::Word*> last_used_{nullptr};
  const Metadata metadata_;
  const Serial serial_;
  os::FileLock lock_;

  Mutex mutex_;
  std::vector<BorrowerRow*> rows_ PINYARD_GUARDED_BY(mutex_);
  std::size_t next_row_ PINYARD_GUARDED_BY(mutex_) = 0;
};

// What live borrowers view or write, as of now. A range whose export has ended gains no new hazard.
class ViewedRanges {
 public:
  explicit ViewedRanges(const Membership& self) noexcept;

  // Of offsets in the extent. When in doubt it says yes.
  [[nodiscard]] bool overlap(Range range) const noexcept;

 private:
  Result<void> collect(const Membership& self);

  std::vector<Range> ranges_;  // by their starts; each ends at least where those before it do
  bool everything_ = false;
};

}  // namespace pinyard::pool
