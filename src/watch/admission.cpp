#include "watch/admission.hpp"

#include <sys/auxv.h>
#include <sys/mman.h>

#include <cerrno>
#include <cstdlib>
#include <tuple>

#include "os/pages.hpp"
#include "settings/watch.hpp"
#include "watch/events/kernel.hpp"
#include "watch/hooks/libc_code.hpp"

namespace pinyard::watch {
namespace {

constexpr std::size_t always_worth_an_area = 16 * MiB;
constexpr std::string_view set_is_full = "65,536 ranges are watched already";

constexpr Coverage unwatched_because(std::string_view reason) noexcept {
  return {Cover::unwatched, reason};
}

Coverage refusal_for(int error) noexcept {
  return unwatched_because(error == EBUSY ? "another userfaultfd in this process watches it"
                                          : "userfaultfd refuses it");
}

std::int64_t mapping_limit() noexcept {
  if (const auto chosen = settings::watch_max_mappings.get())
    return static_cast<std::int64_t>(chosen);
  const auto text = guarded([] { return os::read_file("/proc/sys/vm/max_map_count", 32); });
  return (text ? std::strtoll(text->c_str(), nullptr, 10) : 65530) / 2;
}

std::int64_t count_mappings() noexcept {
  std::int64_t count = 0;
  AreaScan scan;
  for (auto area = scan.next(0); area; area = scan.next(area->range.end)) ++count;
  return count;
}

bool is_mapped(Range pages) noexcept {
  return kernel(SYS_msync, pages.begin, pages.size(), MS_ASYNC) == 0;
}

}  // namespace

void Admission::open() noexcept {
  os::Descriptor query{open_area_query()};
  if (query && query_.identify(query.get())) query_.keep(query.release());
}

Coverage Admission::admit(Range pages) noexcept {
  if (userfault_.running()) count_mappings_if_due();
  const auto watched = [&] { return events_.watched().overlap(pages) == Overlap::whole; };
  if (watched() && delivery_.edit([&] { return watched() && request(pages).cacheable(); })) {
    return {Cover::watched};
  }

  await_late_news(pages);
  return delivery_.edit([&] {
    const Coverage coverage = admit_areas(pages);
    return coverage.cacheable() ? request(pages) : coverage;
  });
}

// Late news of this address's previous owner would mark the new registration as stale.
void Admission::await_late_news(Range pages) noexcept {
  if (userfault_.running() && userfault_.await_events()) std::ignore = delivery_.deliver(pages);
}

// The kernel maps a watched file one page at each fault, so the rest of a pool is left unwatched.
// The borders are those of huge pages, which a split of the area would otherwise break up.
void Admission::admit_owned(Range pages, OwnedRanges& owned) noexcept {
  constexpr std::size_t ranges_before_whole_pools = 1024;
  const auto watched = [&] { return events_.watched().overlap(pages) == Overlap::whole; };
  if (!watched()) await_late_news(pages);
  delivery_.edit([&] {
    // Asked inside the edit, so that the end of the ownership is delivered after our insertion.
    const Range whole = owned.around(pages);
    if (whole.empty()) return;
    if (!watched()) {
      const bool may_split =
          !pruner_.crowded.load() && events_.watched().size() < ranges_before_whole_pools;
      Range part = may_split ? pages.rounded_out(os::huge_page_size()).intersection(whole) : whole;
      RangeSet::Edit edit{events_.watched()};
      // hugetlb splits only between its own pages, which may be larger.
      if (userfault_.running() && userfault_.watch(part) != 0 && userfault_.watch(whole) == 0)
        part = whole;
      if (!edit.insert(part)) return;
      pruner_.note_watched(part);
    }
    std::ignore = request(pages);
  });
}

void Admission::check_origin(Range pages) noexcept {
  LibcMappings& libc = events_.libc_mappings();
  if (!userfault_.running() || (events_.gate() & shut::hooks_fall_short) != 0 ||
      libc.contains(pages))
    return;

  // No hook sees the heap or the first thread's stack grow, the loader map a library's .bss, or the
  // kernel round hugetlb up. The kernel keeps a gap below that stack.
  const std::size_t page = os::page_size();
  libc.add_heap();
  if (libc.contains(pages)) return;
  const Range stack{pages.begin, align_up(getauxval(AT_RANDOM), page)};
  if (!stack.empty() && is_mapped(stack)) libc.add(stack);
  libc.add(loaded_segment_around(pages.end - page).rounded_out(page));
  const auto area = area_at(pages.end - page);
  if (area && area->inode != 0 && libc.contains(Range::of(area->range.begin, page)))
    libc.add(area->range);
  if (libc.contains(pages)) return;

  events_.set(shut::raw_calls, true);
  await_late_news(pages);
}

bool Admission::defer(Range pages) noexcept {
  constexpr std::size_t most_deferred = 4096;
  RangeSet& deferred = events_.deferred();
  if (events_.watched().overlap(pages) != Overlap::none ||
      !events_.libc_mappings().contains(pages) || !is_mapped(pages)) {
    return false;
  }
  return delivery_.edit([&] {
    return deferred.overlap(pages) == Overlap::none && deferred.size() < most_deferred &&
           RangeSet::Edit{deferred}.insert(pages);
  });
}

// Each miss searches the requested set. Once that set is large, a request adds the whole watched
// range around its pages, which keeps the set from growing. Later losses take unused parts out.
Coverage Admission::request(Range pages) const noexcept {
  constexpr std::size_t exact_requests = 64;
  if (events_.requested().size() >= exact_requests) pages = events_.watched().extended(pages);
  if (RangeSet::Edit{events_.requested()}.insert(pages)) return {Cover::watched};
  return unwatched_because(set_is_full);
}

Coverage Admission::admit_areas(Range pages) noexcept {
  // During the edit hooks report every change, so none slips between the kernel's answer and us.
  RangeSet::Edit watched{events_.watched()};
  std::optional<AreaScan> areas{std::in_place, query_.get()};
  for (std::uintptr_t address = pages.begin; address < pages.end;) {
    auto area = areas->containing(address);
    if (areas->failed()) return unwatched_because("/proc/self/maps cannot be read");
    if (!area) return {Cover::unmapped};
    if (!area->private_anonymous && !sealed_files_.keeps_its_pages(*area)) {
      return unwatched_because(
          "it is shared or backed by a file, and a hole punch raises no event; use a pool or a "
          "sealed memfd, or call vouch_for()");
    }
    if (pruner_.crowded.load() && area->range.size() < always_worth_an_area) {
      return unwatched_because("the process has too many mappings; see watch.max_mappings");
    }
    const Range listed = area->range;
    if (const Coverage outcome = subscribe(*area, pages); !outcome.cacheable()) return outcome;
    if (!watched.insert(area->range)) return unwatched_because(set_is_full);
    pruner_.note_watched(area->range);
    address = area->range.end;
    if (area->range != listed) areas.emplace(query_.get());  // the text read so far is out of date
  }
  return {Cover::watched};
}

// Other threads may unmap or replace any part of the area but the caller's pages. The kernel
// registers an area whole or not at all, so only the area that holds those pages after the ioctl is
// known to be registered.
Coverage Admission::subscribe(Area& area, Range pages) const noexcept {
  if (!userfault_.running()) return {Cover::watched};
  if (const Range part = area.range.intersection(pages);
      pruner_.keeps_unwatched(area.range) && userfault_.watch(part) == 0) {
    area.range = part;
    return {Cover::watched};
  }
  const std::uintptr_t anchor = std::max(area.range.begin, pages.begin);
  int error = 0;
  for (int attempt = 0; attempt < 3; ++attempt) {
    error = userfault_.watch(area.range);
    if (pages.contains(area.range)) break;
    const auto now = area_at(anchor);
    if (!now || now->inode != area.inode || now->device != area.device)
      return unwatched_because("it changed during the call");
    area = *now;
    if (error == 0) break;
  }
  return error == 0 ? Coverage{Cover::watched} : refusal_for(error);
}

// Watching must not use up vm.max_map_count. One admission adds two mappings at most, so the next
// count is due when half of the remaining room could be gone.
void Admission::count_mappings_if_due() noexcept {
  if (admissions_until_count_.fetch_sub(1) > 0) return;
  const std::int64_t count = count_mappings();
  const std::int64_t room = mapping_limit() - count;
  pruner_.crowded.store(room <= 0);
  admissions_until_count_.store(std::max(room / 2, count / 16));
}

}  // namespace pinyard::watch
