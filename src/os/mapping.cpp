#include "os/mapping.hpp"

#include <unistd.h>

#include <cerrno>

#include "base/failure.hpp"

namespace pinyard::os {

std::size_t ask_page_size() noexcept { return static_cast<std::size_t>(::getpagesize()); }

Result<Mapping> Mapping::create(const MapRequest& request) noexcept {
  const auto refusal = [&](int number) {
    return system_failure(number, "cannot map ", Size{request.size});
  };
  const std::size_t slack = request.alignment > page_size() ? request.alignment : 0;
  const auto size = checked_align_up(request.size, page_size());
  if (!size || !checked_add(*size, slack)) return refusal(ENOMEM);

  // An aligned mapping goes on top of a larger reservation, whose ends are then let go.
  Mapping room;
  Range wanted;
  int flags = request.flags | (request.fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
  if (slack != 0) {
    auto reserved = create({.size = *size + slack, .protection = PROT_NONE});
    if (!reserved) return refusal(reserved.error().native());
    room = std::move(*reserved);
    wanted = Range::of(align_up(room.range_.begin, slack), *size);
    flags |= MAP_FIXED;
  }
  void* address = ::mmap(wanted.pointer(), *size, request.protection, flags, request.fd,
                         static_cast<off_t>(request.offset));
  if (address == MAP_FAILED && slack == 0) return refusal(errno);
  const int number = errno;
  if (slack != 0) {
    const Range reserved = room.release();
    Mapping{Range{reserved.begin, wanted.begin}}.reset();
    Mapping{Range{wanted.end, reserved.end}}.reset();
  }
  // A failed MAP_FIXED may have unmapped the middle, and another thread may own it by now. So the
  // middle is left alone: at worst that wastes address space.
  if (address == MAP_FAILED) return refusal(number);
  return Mapping{Range::of(address, *size)};
}

void Mapping::reset() noexcept {
  const Range range = release();
  if (!range.empty()) ::munmap(range.pointer(), range.size());
}

}  // namespace pinyard::os
