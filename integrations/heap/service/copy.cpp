#include "copy.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "component/chunked_copy.hpp"

namespace pinyard::heap::service {
namespace {

#if defined(__x86_64__)

bool has_fast_string_copy() noexcept {
  static constinit std::atomic<int> known{0};  // cpuid is slow under a hypervisor
  if (known.load() == 0) {
    unsigned features = 0;
    unsigned other = 0;
    __get_cpuid_count(7, 0, &other, &features, &other, &other);
    known.store((features >> 9U & 1U) != 0 ? 1 : -1);  // ERMS
  }
  return known.load() > 0;
}

// It writes whole lines without fetching them from the other core first. glibc prefers a loop on
// AMD's processors, for some sizes or for all, which is half as fast here.
bool copy_as_string(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  // It crawls on those processors if the target lies just after the source within a page.
  const std::size_t distance = static_cast<std::size_t>(to - from) % (4 * KiB);
  if (size < 4 * KiB || (distance != 0 && distance < cache_line) || !has_fast_string_copy()) {
    return false;
  }
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
  return true;
}

#else

bool copy_as_string(std::byte*, const std::byte*, std::size_t) noexcept { return false; }

#endif

}  // namespace

void copy_between_heaps(std::byte* to, const std::byte* from, std::size_t size) noexcept {
  if (size < settings::copy_stream_from.get() && copy_as_string(to, from, size)) return;
  component::copy_chunk(to, from, size, size);
}

}  // namespace pinyard::heap::service
