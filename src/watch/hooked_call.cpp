// One intercepted system call: makes it, and reports what it did to watched memory. It may run in
// malloc or a signal handler, so it keeps to the event path.
#include <sys/mman.h>
#include <sys/uio.h>

#include <bit>
#include <span>

#include "os/kernel_abi.hpp"
#include "os/mapping.hpp"
#include "os/pages.hpp"
#include "watch/events/kernel.hpp"
#include "watch/events/pin_trial.hpp"
#include "watch/hooks/hooks.hpp"
#include "watch/state.hpp"

namespace pinyard::watch {
namespace {

constinit std::atomic<LockLifter> lock_lifter{nullptr};

bool takes_pages_away(std::uintptr_t advice) noexcept {
  switch (static_cast<int>(advice)) {
    case MADV_DONTNEED:
    case MADV_FREE:
    case MADV_REMOVE:
    case MADV_HWPOISON:
    case MADV_DONTNEED_LOCKED:
    case MADV_SOFT_OFFLINE:
    case MADV_GUARD_INSTALL: return true;
    default: return false;
  }
}

// The pages that the kernel takes an address and a length to mean; none if it would refuse them.
Range pages_of(std::uintptr_t address, std::size_t length) noexcept {
  const std::size_t page = os::page_size();
  const Range pages = Range::of(address, length).rounded_out(page);
  return pages.begin == address && pages.size() >= length ? pages : Range{};
}

class HookedCall {
 public:
  HookedCall(State& state, const SystemCall& call) noexcept
      : state_(state), events_(state.events), libc_(state.events.libc_mappings()), call_(call) {}

  long run() noexcept;  // the call's result, or run_in_place

 private:
  long map() noexcept;
  long unmap() noexcept;
  long remap() noexcept;
  long advise() noexcept;
  long advise_process() noexcept;
  long protect() noexcept;
  long move_break() noexcept;
  long attach_segment() noexcept;

  [[nodiscard]] long run_without_locks_on(Range pages) const noexcept;
  [[nodiscard]] Range at_stake(Range pages) noexcept;
  [[nodiscard]] Range if_noted(Range pages) const noexcept;  // watched or deferred
  [[nodiscard]] Range if_watched(Range pages) const noexcept;
  [[nodiscard]] bool borders_watched(Range pages) const noexcept;
  [[nodiscard]] Range with_huge_tail(Range pages) const noexcept;
  void report_new_mapping(Range pages) noexcept;
  void let_merge(Range pages) noexcept;
  void give_up_if_split(Range pages) noexcept;

  State& state_;
  Events& events_;
  LibcMappings& libc_;
  const SystemCall& call_;
};

// Inlined, as each return that follows a system call is mispredicted.
[[gnu::always_inline]] inline long HookedCall::map() noexcept {
  const auto [hint, length, rights, flags, file, offset] = call_.arguments;
  const bool replaces = (flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
  const Range replaced = replaces ? at_stake(pages_of(hint, length)) : Range{};
  const Events::InFlight in_flight{events_, replaced};
  const long result = call_.run();
  const bool ordinary = (flags & (MAP_ANONYMOUS | MAP_HUGETLB)) == MAP_ANONYMOUS;
  if (result < 0) {
    // The old pages are gone by the time that memory runs out, or that a file refuses.
    if (ordinary ? result == -ENOMEM : result != -EBADF) events_.report({replaced});
    return result;
  }
  const Range mapped = pages_of(result, length);
  libc_.add(mapped);
  report_new_mapping(ordinary ? mapped : with_huge_tail(mapped));
  if (ordinary && mapped.begin == hint) let_merge(mapped);
  return result;
}

long HookedCall::run() noexcept {
  switch (call_.number) {
    case SYS_mmap: return map();
    case SYS_munmap: return unmap();
    case SYS_mremap: return remap();
    case SYS_madvise: return advise();
    case SYS_process_madvise: return advise_process();
    case SYS_mprotect: return protect();
    case SYS_brk: return move_break();
    case SYS_shmat: return attach_segment();
    default: return run_in_place;
  }
}

long HookedCall::unmap() noexcept {
  const Range pages = pages_of(call_.arguments[0], call_.arguments[1]);
  libc_.remove(pages);
  if (at_stake(pages).empty()) return run_in_place;

  // An event costs a round trip to the reader, and unregistering a walk over the page tables. With
  // losses queued the set may be out of date, and the area that of another userfaultfd.
  const bool current = (events_.gate() & (shut::losses_queued | shut::delivering)) == 0;
  const bool small = pages.size() <= MiB && events_.watched().overlap(pages) == Overlap::whole;
  const Events::InFlight in_flight{events_, pages};
  const Userfault& userfault = state_.userfault;
  const bool silenced = small && in_flight && userfault.running() &&
                        (current ? userfault.unwatch(pages) : userfault.unwatch_if_ours(pages));
  const long result = call_.run();
  if (result != 0) libc_.add(pages);
  if (result == 0 || silenced) events_.report({pages});
  return result;
}

long HookedCall::remap() noexcept {
  const auto [address, old_length, new_length, flags, target, unused] = call_.arguments;
  const Range old_pages = at_stake(pages_of(address, old_length));
  const Range replaced =
      (flags & MREMAP_FIXED) != 0 ? at_stake(pages_of(target, new_length)) : Range{};
  const Events::InFlight leaving{events_, old_pages};
  const Events::InFlight arriving{events_, replaced};
  const bool may_move = new_length > old_length || (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0;
  if (may_move) give_up_if_split(if_watched(old_pages));
  const Range source = pages_of(address, old_length);
  const Range tail = source.intersection({pages_of(address, new_length).end, UINTPTR_MAX});
  const bool may_leave =
      may_move && (flags & (MREMAP_MAYMOVE | MREMAP_DONTUNMAP)) == MREMAP_MAYMOVE;
  const Range vacated = may_leave ? source : tail;
  libc_.remove(vacated);
  const long result = run_without_locks_on(may_move ? old_pages : Range{});
  if (result < 0) {
    libc_.add(vacated);
    // The target and the tail are unmapped first. A move to a chosen address then takes one area
    // after another, and leaves those that it has moved where they are.
    const bool piecemeal = (flags & MREMAP_FIXED) != 0;
    if (piecemeal) libc_.add(pages_of(target, new_length));
    events_.report({replaced});
    events_.report({piecemeal ? old_pages : old_pages.intersection(tail)});
    return result;
  }
  const Range new_pages = pages_of(result, new_length);
  libc_.add(new_pages);
  if (new_pages.begin != address) {
    events_.report({old_pages});
    if (!old_pages.empty()) state_.userfault.unwatch_if_ours(new_pages);  // it moved along
    report_new_mapping(new_pages);
  } else {  // the pages that both lengths cover stay where they are
    events_.report({old_pages.intersection({new_pages.end, UINTPTR_MAX})});
    report_new_mapping({pages_of(address, old_length).end, new_pages.end});
  }
  return result;
}

long HookedCall::advise() noexcept {
  if (!takes_pages_away(call_.arguments[2])) return run_in_place;
  const Range pages = at_stake(pages_of(call_.arguments[0], call_.arguments[1]));
  if (pages.empty()) return run_in_place;
  const Events::InFlight in_flight{events_, pages};
  const long result = run_without_locks_on(pages);
  events_.report({pages, true});  // even a failure may have emptied the first areas
  return result;
}

// The kernel takes such advice only for the caller's own process. A call that fails within its
// first range may have emptied some of that, and the kernel has read the vector by then.
long HookedCall::advise_process() noexcept {
  const long result = call_.run();
  const bool well_formed = call_.arguments[2] <= UIO_MAXIOV && call_.arguments[4] == 0;
  const bool began = result > 0 || (well_formed && (result == -ENOMEM || result == -EINVAL));
  if (!began || !takes_pages_away(call_.arguments[3])) return result;
  const auto* vector = reinterpret_cast<const iovec*>(call_.arguments[1]);
  for (const iovec& part : std::span(vector, static_cast<unsigned>(call_.arguments[2]))) {
    const auto address = reinterpret_cast<std::uintptr_t>(part.iov_base);
    events_.report({if_watched(pages_of(address, part.iov_len)), true});
  }
  return result;
}

// Allocators reserve address space and then make more of it writable.
long HookedCall::protect() noexcept {
  const Range pages = pages_of(call_.arguments[0], call_.arguments[1]);
  const Range unpinned = pins_survive_mprotect() ? Range{} : at_stake(pages);
  const Events::InFlight in_flight{events_, unpinned};
  const long result = call_.run();
  events_.report({unpinned, true});
  const bool opened = result == 0 && call_.arguments[2] == (PROT_READ | PROT_WRITE);
  if (opened && if_watched(pages).empty()) let_merge(pages);
  return result;
}

long HookedCall::move_break() noexcept {
  if (call_.arguments[0] == 0 || events_.watched().overlap({0, UINTPTR_MAX}) == Overlap::none) {
    return run_in_place;
  }
  const std::size_t page = os::page_size();
  const std::uintptr_t old_end = align_up(kernel(SYS_brk, 0), page);
  const Range shed = at_stake({align_up(call_.arguments[0], page), old_end});
  const Events::InFlight in_flight{events_, shed};
  const long result = call_.run();
  const Range grown{old_end, align_up(result, page)};
  events_.report({shed.intersection({grown.end, old_end})});
  report_new_mapping(grown);
  let_merge(grown);
  return result;
}

long HookedCall::attach_segment() noexcept {
  const long result = call_.run();
  if (result < 0) return result;
  const Range above{static_cast<std::uintptr_t>(result), align_down(UINTPTR_MAX, os::page_size())};
  if (if_watched(above).empty()) return result;
  const auto area = state_.admission.area_at(above.begin);
  report_new_mapping(area ? area->range : above);
  return result;
}

long HookedCall::run_without_locks_on(Range pages) const noexcept {
  const LockLifter lifter = lock_lifter.load();
  return lifter != nullptr && !pages.empty() ? lifter(pages, call_) : call_.run();
}

// The pages that the call is about to lose, unless nobody needs to hear of that.
Range HookedCall::at_stake(Range pages) noexcept {
  if (!if_watched(pages).empty()) state_.pruner.before_call(pages);
  return if_noted(pages);
}

Range HookedCall::if_noted(Range pages) const noexcept {
  const bool deferred = !pages.empty() && events_.deferred().overlap(pages) != Overlap::none;
  return deferred ? pages : if_watched(pages);
}

Range HookedCall::if_watched(Range pages) const noexcept {
  return pages.empty() || events_.watched().overlap(pages) == Overlap::none ? Range{} : pages;
}

bool HookedCall::borders_watched(Range pages) const noexcept {
  return !if_watched({pages.begin - 1, pages.begin}).empty() ||
         !if_watched({pages.end, pages.end + 1}).empty();
}

// The kernel rounds a hugetlb mapping up to a page size that the call does not show.
Range HookedCall::with_huge_tail(Range pages) const noexcept {
  if (pages.empty() || pages.begin % os::smallest_hugetlb_page != 0) return pages;
  const std::size_t alignment = std::size_t{1} << std::countr_zero(pages.begin);
  const Range widest{pages.begin,
                     align_up(pages.end, std::min(alignment, os::largest_hugetlb_page))};
  if (widest == pages) return pages;
  const auto area =
      if_watched(widest).empty() ? std::nullopt : state_.admission.area_at(pages.begin);
  return area ? area->range.intersection(widest) : pages;
}

// Whatever was watched here has gone, even if nobody has told us yet. That settles the race with
// a thread whose unmap bypassed libc.
void HookedCall::report_new_mapping(Range pages) noexcept { events_.report({if_noted(pages)}); }

// A registered area merges only with registered ones, and only until they are touched. Left apart,
// they would use up mappings and make a later mremap across both fail.
void HookedCall::let_merge(Range pages) noexcept {
  if (pages.empty() || !state_.userfault.running() || !borders_watched(pages)) return;
  if (state_.pruner.has_pruned(pages)) return;  // they would only be pruned again
  const auto area = state_.admission.area_at(pages.begin);
  if (!area || !area->private_anonymous) return;
  bool registered = false;
  state_.delivery.try_edit([&] {
    RangeSet::Edit watched{events_.watched()};
    registered =
        state_.userfault.watch(area->range) == 0 && watched.insert(area->range.intersection(pages));
  });
  if (!registered) state_.userfault.watch(area->range);
}

// mremap may need its source to be one area, and it may be our registration that keeps two apart.
void HookedCall::give_up_if_split(Range pages) noexcept {
  if (pages.empty() || !state_.userfault.running()) return;
  AreaScan scan = state_.admission.scan();
  auto area = scan.next(pages.begin);
  if (area && area->range.contains(pages)) return;
  for (; area && area->range.overlaps(pages); area = scan.next(area->range.end)) {
    if (state_.userfault.unwatch_if_ours(area->range)) events_.report({area->range});
  }
}

}  // namespace

void set_lock_lifter(LockLifter lifter) noexcept { lock_lifter.store(lifter); }

long intercept(const SystemCall& call) noexcept {
  if (is_trial_only(call)) [[unlikely]]
    return -EINVAL;

  const std::uintptr_t address = call.arguments[0];
  State* state = State::existing();
  if (call.number == SYS_mprotect && touches_patched_code(pages_of(address, call.arguments[1]))) {
    const long result = protect_patched_code(call);
    // The next cache call tests them. The janitor would run the code just as it is rewritten.
    if (state != nullptr) state->events.set(shut::hooks_suspect, true);
    return result;
  }
  return state != nullptr ? HookedCall{*state, call}.run() : run_in_place;
}

}  // namespace pinyard::watch
