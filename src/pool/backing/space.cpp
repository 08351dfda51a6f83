#include "pool/backing/space.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"
#include "os/descriptor.hpp"
#include "os/mapping.hpp"
#include "os/thread.hpp"

namespace pinyard::pool {
namespace {

// Nothing for a file system that states no limit.
std::optional<std::uint64_t> free_space(int file) noexcept {
  struct statfs system {};
  if (::fstatfs(file, &system) != 0 || system.f_blocks == 0) return std::nullopt;
  return system.f_bavail * static_cast<std::uint64_t>(system.f_bsize);
}

Error too_little_space(std::uint64_t needed, std::uint64_t free) noexcept {
  return fail_native(Errc::exhausted, ENOSPC, "the pool needs ", Size{needed},
                     " and its file system has ", Size{free},
                     " free; make room, enlarge it (for /dev/shm in a container, --shm-size), or "
                     "give no path");
}

}  // namespace

FileSystem file_system_of(int file) noexcept {
  struct statfs system {};
  if (::fstatfs(file, &system) != 0) return {os::page_size(), false};
  if (system.f_type == HUGETLBFS_MAGIC) return {static_cast<std::size_t>(system.f_bsize), true};
  return {os::page_size(), system.f_type == TMPFS_MAGIC};
}

Result<void> reserve_space(int file, std::size_t size) {
  struct stat status {};
  if (::fstat(file, &status) != 0) return system_failure(errno, "cannot examine the pool's file");
  const std::uint64_t held = static_cast<std::uint64_t>(status.st_blocks) * 512;
  if (held >= size) return {};

  // Asked first, since a fallocate() that fails fills the file system on its way.
  const std::uint64_t needed = size - held;
  const auto free = free_space(file);
  if (free && *free < needed) return too_little_space(needed, *free);

  // A signal undoes a call's work, so each is blocked for one piece at a time.
  for (std::size_t done = 0; done < size; done += 8 * MiB) {
    const os::SignalsBlocked blocked;
    const auto offset = static_cast<off_t>(done);
    const auto piece = static_cast<off_t>(std::min(8 * MiB, size - done));
    int number = TEMP_FAILURE_RETRY(::fallocate(file, 0, offset, piece)) == 0 ? 0 : errno;
    // glibc's substitute rewrites bytes, which is safe only in a new file that nobody else has.
    if (number == EOPNOTSUPP) number = held == 0 ? ::posix_fallocate(file, offset, piece) : 0;
    if (number == ENOSPC) return too_little_space(needed, free.value_or(done));
    if (number != 0) return system_failure(number, "cannot reserve ", Size{size}, " for the pool");
  }
  return {};
}

std::size_t resident_bytes(Range pages) noexcept {
  std::array<unsigned char, 4096> flags;
  std::size_t resident = 0;
  while (!pages.empty()) {
    const std::size_t count = std::min(flags.size(), pages.size() / os::page_size());
    if (::mincore(pages.pointer(), count * os::page_size(), flags.data()) != 0) break;
    resident +=
        std::count_if(flags.begin(), flags.begin() + count, [](auto flag) { return flag & 1; });
    pages.begin += count * os::page_size();
  }
  return resident * os::page_size();
}

bool memory_is_accounted_strictly() {
  const auto mode = os::read_file("/proc/sys/vm/overcommit_memory", 16);
  return mode && mode->starts_with('2');
}

}  // namespace pinyard::pool
