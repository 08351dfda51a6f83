#include "watch/stubs.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "os/mapping.hpp"
#include "watch/arch/arch.hpp"
#include "watch/areas.hpp"
#include "watch/kernel.hpp"

namespace pinyard::watch {
namespace {

std::size_t distance(std::uintptr_t a, std::uintptr_t b) noexcept {
  return std::max(a, b) - std::min(a, b);
}

// It touches a mapping on the site's side, so it is not in the way of a growing stack or heap.
std::uintptr_t nearest_free_page(std::uintptr_t site) noexcept {
  std::uintptr_t nearest = 0;
  std::uintptr_t gap = 0;
  AreaScan scan;
  for (auto area = scan.next(0); area; area = scan.next(gap)) {
    const std::uintptr_t page = gap > site ? gap : area->range.begin - os::page_size();
    if (gap < area->range.begin && distance(page, site) < distance(nearest, site)) nearest = page;
    gap = area->range.end;
  }
  return nearest;
}

// The kernel's own choice is often next to the libraries. Otherwise another thread may take the
// page that we found first.
long map_page_near(std::uintptr_t site, Range text) noexcept {
  for (int attempt = 0; attempt < 4; ++attempt) {
    const long page = kernel(SYS_mmap, attempt == 0 ? 0 : nearest_free_page(site), os::page_size(),
                             PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page < 0 || text.hull(Range::of(page, os::page_size())).size() < arch::jump_reach) {
      return page;
    }
    kernel(SYS_munmap, page, os::page_size());
  }
  return -ENOSPC;
}

}  // namespace

long StubSpace::take(std::uintptr_t site, Range text) noexcept {
  const auto room = std::ranges::find_if(
      rooms_, [&](const Room& each) { return each.owner == text.begin || each.owner == 0; });
  if (room == rooms_.end()) return -ENOSPC;
  if (room->owner == 0) {
    const long page = map_page_near(site, text);
    if (page < 0 && page != -ENOSPC) return page;
    // Large libraries can fill all that a jump reaches. The rest of the segment's last page is
    // unused.
    const Range padding{align_up(text.end, 8), align_up(text.end, os::page_size())};
    *room = {text.begin, page < 0 ? padding : Range::of(page, os::page_size())};
  }
  if (room->unused.size() < arch::stub_size) return -ENOSPC;
  room->unused.begin += arch::stub_size;
  return static_cast<long>(room->unused.begin - arch::stub_size);
}

}  // namespace pinyard::watch
