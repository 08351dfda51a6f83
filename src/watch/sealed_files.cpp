#include "watch/sealed_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <optional>

#include "os/descriptor.hpp"
#include "os/kernel_abi.hpp"
#include "os/standard_fds.hpp"
#include "watch/events/kernel.hpp"

namespace pinyard::watch {
namespace {

// F_SEAL_SHRINK stops truncation alone. A hole punch, by fallocate() or MADV_REMOVE, is stopped by
// either seal against writing. No seal can be taken off.
bool seals_keep_pages(int seals) noexcept {
  return (seals & F_SEAL_SHRINK) != 0 && (seals & (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)) != 0;
}

bool is_file_of(const Area& area, int descriptor) noexcept {
  struct stat file {};
  return fstat(descriptor, &file) == 0 && file.st_ino == area.inode && file.st_dev == area.device;
}

// The descriptor is the application's, which may reuse its number at any time. So it is checked on
// both sides of the question; and first for seals, since fstat() can wait for a network.
std::optional<int> seals_through(int descriptor, const Area& area) noexcept {
  if (fcntl(descriptor, F_GET_SEALS) < 0 || !is_file_of(area, descriptor)) return std::nullopt;
  const int seals = fcntl(descriptor, F_GET_SEALS);
  return seals >= 0 && is_file_of(area, descriptor) ? std::optional{seals} : std::nullopt;
}

os::Descriptor open_to_read(const char* path) noexcept {
  const os::StandardFdsReserved reserved;
  const long opened = kernel(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
  return os::Descriptor{opened < 0 ? -1 : static_cast<int>(opened)};
}

int find_descriptor_of(const Area& area) noexcept {
  const os::Descriptor folder = open_to_read("/proc/thread-self/fd");
  alignas(dirent64) std::array<char, 2048> entries;
  for (long size = 0;
       (size = kernel(SYS_getdents64, folder.get(), entries.data(), entries.size())) > 0;) {
    for (const char* entry = entries.data(); entry < entries.data() + size;) {
      const char* name = entry + offsetof(dirent64, d_name);
      int number = -1;
      std::from_chars(name, name + std::strlen(name), number);
      if (seals_through(number, area)) return number;
      std::uint16_t length = 0;
      std::memcpy(&length, entry + offsetof(dirent64, d_reclen), sizeof length);
      entry += length;
    }
  }
  return -1;
}

// This takes CAP_CHECKPOINT_RESTORE. Closing the file ends the process's POSIX locks on it, but a
// process with no descriptor of it has none.
std::optional<int> seals_through_mapping(const Area& area) noexcept {
  std::array<char, 64> path{};
  static_cast<void>(std::snprintf(path.data(), path.size(),
                                  "/proc/self/map_files/%" PRIxPTR "-%" PRIxPTR, area.range.begin,
                                  area.range.end));
  return seals_through(open_to_read(path.data()).get(), area);
}

}  // namespace

bool SealedFiles::keeps_its_pages(const Area& area) noexcept {
  constexpr unsigned rest_after_failure = 63;
  if (!area.shared_memfd) return false;
  Search& search = searches_[area.inode % searches_.size()];
  if (search.inode != area.inode) search = {area.inode};
  if (search.rest > 0) {
    --search.rest;
    return false;
  }
  std::optional<int> seals = seals_through(search.found, area);
  if (!seals) seals = seals_through(search.found = find_descriptor_of(area), area);
  if (seals) return seals_keep_pages(*seals);

  const bool sealed = seals_keep_pages(seals_through_mapping(area).value_or(0));
  search.rest = sealed ? 0 : rest_after_failure;
  return sealed;
}

}  // namespace pinyard::watch
