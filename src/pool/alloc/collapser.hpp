// Huge pages for a shared pool where shmem_enabled is "never", so that no page fault gives one.
//
// MADV_COLLAPSE still does, but makes the range resident, and nobody knows whether a new block will
// be written. So large blocks draw on a credit, and the one that uses it up keeps a unit on small
// pages as a probe. The credit is renewed only when the probe has been written.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "base/mutex.hpp"
#include "os/pages.hpp"
#include "pool/backing/storage.hpp"
#include "pool/format/layout.hpp"

namespace pinyard::pool {

class Collapser {
 public:
  Collapser(Storage& storage, const Header& header, Range extent) noexcept
      : storage_(storage),
        header_(header),
        extent_(extent.intersection({align_up(extent.begin, os::huge_page_size()), UINTPTR_MAX})) {}

  // For a shared pool. Until then the other calls do nothing.
  void start();

  // For a range that is in use, and begins and ends at huge pages. Cheap when repeated.
  void collapse(Range range) noexcept;

  // The whole huge pages of a range, from the first that is not collapsed to the last. They now
  // count as collapsed, and the caller sees to that. None of a range that is too large to pin.
  Range claim(Range range) noexcept;

  // For a block that has just been allocated. Takes no lock and no system call when repeated.
  void offer(Range block) noexcept {
    if (block.size() >= os::huge_page_size() && !offered_.empty() && !was_offered(block))
      consider(block);
  }

 private:
  static constexpr std::size_t first_credit = 258 * MiB;  // for 256 MiB at any offset

  [[nodiscard]] Range units_around(Range range) const noexcept;
  [[nodiscard]] Range pages_of(std::size_t unit) const noexcept;
  [[nodiscard]] bool was_offered(Range block) const noexcept;
  Range claim_run(Range units) noexcept;
  void consider(Range block) noexcept;
  bool charge(Range block, Range& spared) noexcept;
  void notice_trim() noexcept PINYARD_REQUIRES(mutex_);

  Storage& storage_;
  const Header& header_;
  Range extent_;  // from its first whole huge page

  // A bit for each huge page of the extent. Written under the mutex.
  std::vector<std::atomic<std::uint64_t>> offered_;
  std::atomic<std::uint32_t> trim_count_ = 0;

  Mutex mutex_;
  std::vector<bool> collapsed_ PINYARD_GUARDED_BY(mutex_);
  std::size_t credit_ PINYARD_GUARDED_BY(mutex_) = first_credit;
  Range probe_ PINYARD_GUARDED_BY(mutex_);
  std::size_t probed_size_ PINYARD_GUARDED_BY(mutex_) = 0;  // of the probe's block
};

}  // namespace pinyard::pool
