#include "os/mapping.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/failure.hpp"
#include "os/descriptor.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::os {
namespace {

constexpr int most_alignment_attempts = 1000;  // each is lost only to another thread's new mapping

constinit std::atomic<bool> full_core_dumps{false};

}  // namespace

void set_full_core_dumps(bool full) noexcept { full_core_dumps.store(full); }

void leave_out_of_core_dumps(Range range) noexcept {
  const Range pages{align_up(range.begin, page_size()), align_down(range.end, page_size())};
  if (full_core_dumps.load() || pages.empty()) return;
  raw_syscall(SYS_madvise, as_argument(pages.pointer()), static_cast<long>(pages.size()),
              MADV_DONTDUMP);
}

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
      if (request.fd >= 0 || request.table) leave_out_of_core_dumps(made.range_);
      return made;  // emulators may take the address as a mere hint
    }
  }
  return refusal(EAGAIN);
}

void Mapping::reset() noexcept {
  const Range range = release();
  if (!range.empty()) ::munmap(range.pointer(), range.size());
}

Result<Mapping> map_sealed(int file, std::size_t size, int protection) noexcept {
  const int seals = ::fcntl(file, F_GET_SEALS);
  if (seals < 0 && errno != EINVAL) return system_failure(errno, "cannot examine the peer's file");
  const auto actual = file_size(file);
  PINYARD_TRY(actual);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || *actual < size) {
    return Error::literal(Errc::corrupt, "the peer sent a file that is unsealed or too short");
  }
  return Mapping::create({.size = size, .fd = file, .protection = protection});
}

}  // namespace pinyard::os
