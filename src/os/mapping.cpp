#include "os/mapping.hpp"

#include <unistd.h>

#include <cerrno>

#include "base/failure.hpp"

namespace pinyard::os {
namespace {

constexpr int most_alignment_attempts = 1000;  // each is lost only to another thread's new mapping

}  // namespace

std::size_t ask_page_size() noexcept { return static_cast<std::size_t>(::getpagesize()); }

Result<Mapping> Mapping::create(const MapRequest& request) noexcept {
  const auto refusal = [&](int number) {
    return system_failure(number, "cannot map ", Size{request.size});
  };
  const std::size_t slack = request.alignment > page_size() ? request.alignment : 0;
  const auto size = checked_align_up(request.size, page_size());
  if (!size || !checked_add(*size, slack)) return refusal(ENOMEM);

  const int flags = request.flags | (request.fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);

  // An aligned mapping goes where a larger reservation has just been. Not on top of it: after a
  // failed MAP_FIXED nobody knows whether that is still there, or another thread's by now.
  for (int attempt = 0; attempt < most_alignment_attempts; ++attempt) {
    std::uintptr_t wanted = 0;
    if (slack != 0) {
      const auto room = create({.size = *size + slack, .protection = PROT_NONE});
      if (!room) return refusal(room.error().native());
      wanted = align_up(room->range_.begin, slack);
    }
    void* address = ::mmap(reinterpret_cast<void*>(wanted), *size, request.protection,
                           flags | (slack != 0 ? MAP_FIXED_NOREPLACE : 0), request.fd,
                           static_cast<off_t>(request.offset));
    if (address == MAP_FAILED) {
      if (errno != EEXIST) return refusal(errno);
    } else if (Mapping made{Range::of(address, *size)}; slack == 0 || made.range_.begin == wanted) {
      return made;  // emulators may take the address as a mere hint
    }
  }
  return refusal(EAGAIN);
}

void Mapping::reset() noexcept {
  const Range range = release();
  if (!range.empty()) ::munmap(range.pointer(), range.size());
}

}  // namespace pinyard::os
