// A range of shared pages that blocks are cut from, and what makes them act as private memory does.
#pragma once

#include <bit>

#include "base/range.hpp"
#include "os/mapping.hpp"
#include "runs.hpp"
#include "service/service.hpp"

namespace pinyard::heap {

using service::PageBit;

class Arena {
 public:
  static constexpr std::size_t alignment = 2 * MiB;  // of its start, and so the most of a block

  bool open(std::size_t size) noexcept;

  Runs runs;

  // In a forked child it holds only private copies of its parent's blocks, and has no states.
  bool inherited = false;

  [[nodiscard]] Range range() const noexcept { return shared_.pages; }
  [[nodiscard]] Range range_of(Run run) const noexcept {
    return Range::of(range().begin + (std::size_t{run.first} << shift_),
                     std::size_t{run.pages} << shift_);
  }
  [[nodiscard]] Page page_of(std::uintptr_t address) const noexcept {
    return static_cast<Page>((address - range().begin) >> shift_);
  }
  // The pages of this arena that the range touches, and that have ever been in a block.
  [[nodiscard]] Run run_of(Range touched) const noexcept;
  [[nodiscard]] Run ever_used() const noexcept { return {0, high_water_.load()}; }

  [[nodiscard]] std::uint8_t* states() const noexcept { return shared_.states; }
  [[nodiscard]] bool is_plain(Run run) const noexcept {
    return service::are_plain(states() + run.first, run.pages);
  }

  void begin_use(Run run) noexcept;        // under the heap's lock
  std::uint8_t end_use(Run run) noexcept;  // answers every PageBit that one of the pages had
  void change_states(Run run, std::uint8_t cleared, std::uint8_t set) noexcept;  // of those in use

  // Frees the memory of pages that are no longer in use, and tells registration caches.
  bool give_back(Run run) noexcept;
  // Unmaps pages that are no longer in use, for good, so anything may be mapped there afterwards.
  void retire(Run run) noexcept;
  // Frees the memory behind these pages, whatever is mapped in their place.
  bool punch(Run run) noexcept;

  // Copies the pages that hold data into zeroes, and touches no others on either side.
  bool copy_data(Run run, std::byte* to) const noexcept;
  [[nodiscard]] std::size_t resident_bytes() const noexcept;

  // Both put private memory with the same bytes in the place of the run's shared pages. The first
  // keeps what other threads write meanwhile. The second gives anonymous memory.
  bool make_private(Run run) noexcept;
  bool make_anonymous(Run run) noexcept;

 private:
  class Contents;

  [[nodiscard]] off_t offset_of(Page page) const noexcept {
    return static_cast<off_t>(shared_.file_offset + (std::size_t{page} << shift_));
  }

  service::SharedPages shared_;
  int shift_ = 0;
  std::atomic<Page> high_water_{0};
};

// Calls visit(run, state) for each stretch of shared pages in one state that has the `needed` bits.
template <class Visit>
void for_each_shared_run(const std::uint8_t* states, Run within, Visit visit,
                         std::uint8_t needed = PageBit::in_block) {
  for (Run run{within.first, 0}; run.end() < within.end();) {
    run = {run.end(), 1};
    const std::uint8_t state = states[run.first];
    while (run.end() < within.end() && states[run.end()] == state) ++run.pages;
    if ((state & (needed | PageBit::replaced)) == needed) visit(run, state);
  }
}

// Few enough that moving a run never doubles its memory. Not fewer, since the search for the end of
// each piece's data reads on to the next hole.
inline Page pages_moved_at_once(Run run) noexcept {
  return std::max(static_cast<Page>(divide_up(16 * MiB, os::page_size())), run.pages / 16);
}

inline constexpr std::uint8_t protection_bits =
    PageBit::unreadable | PageBit::unwritable | PageBit::executable;

inline std::uint8_t state_of_protection(int protection) noexcept {
  return ((protection & PROT_READ) != 0 ? 0 : PageBit::unreadable) |
         ((protection & PROT_WRITE) != 0 ? 0 : PageBit::unwritable) |
         ((protection & PROT_EXEC) != 0 ? PageBit::executable : 0);
}

// Gives new private pages the protection and the advice that their state records.
void apply_state(Range pages, std::uint8_t state) noexcept;

// Copies whole pages into zeroes, and leaves untouched those that would stay zeroes.
void copy_unless_zero(std::byte* to, const std::byte* from, std::size_t size) noexcept;

// A system call on a range, past every hook. Failure is -errno.
long call_on(long number, Range range, long third = 0, long fourth = 0, long fifth = 0) noexcept;

// Private zeroes that take no memory until they are touched, past every hook. Null on failure.
std::byte* map_zeroes(std::size_t size) noexcept;

}  // namespace pinyard::heap
