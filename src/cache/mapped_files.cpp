#include "cache/mapped_files.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <array>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <sstream>
#include <string>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"
#include "os/descriptor.hpp"

namespace pinyard::cache {
namespace {

// The kernel's own memory files have names in the root folder, or under /dev, that do not exist.
bool is_on_disk(const std::string& path) {
  for (const char* prefix : {"/memfd:", "/SYSV", "/anon_hugepage", "/dev/"}) {
    if (path.starts_with(prefix)) return false;
  }
  struct statfs folder {};  // not the file, which may be deleted
  return path.starts_with('/') &&
         (::statfs(path.substr(0, path.rfind('/') + 1).c_str(), &folder) != 0 ||
          (folder.f_type != TMPFS_MAGIC && folder.f_type != HUGETLBFS_MAGIC));
}

// Private copies of a file's pages are refused only by older kernels, with EOPNOTSUPP.
Result<void> check_for_files(const Error& error, Range pages) {
  const Result<std::string> maps = os::read_file("/proc/self/maps", 256 * MiB);
  std::istringstream lines{maps ? *maps : ""};
  for (std::string line; std::getline(lines, line);) {
    Range area;
    std::array<char, 5> rights{};
    int path_at = 0;
    // NOLINTNEXTLINE(cert-err34-c): the kernel wrote these numbers
    std::sscanf(line.c_str(), "%" SCNxPTR "-%" SCNxPTR " %4s %*s %*s %*s %n", &area.begin,
                &area.end, rights.data(), &path_at);
    const bool copied = rights[1] == 'w' && rights[3] == 'p' && error.native() != EOPNOTSUPP;
    if (!area.overlaps(pages) || copied || !is_on_disk(line.substr(path_at))) continue;
    return fail_native(error.code(), error.native(), "it lies in the mapped file ",
                       Quoted{line.substr(path_at)},
                       ", and the kernel will not pin a disk file's pages for a device to write; "
                       "use anonymous memory, a pool, or a file on tmpfs");
  }
  return error;
}

}  // namespace

Error blame_mapped_file(const Error& error, Range pages) noexcept {
  if (error.native() != EFAULT && error.native() != EOPNOTSUPP) return error;
  const Result<void> found = guarded([&] { return check_for_files(error, pages); });
  return found.error().native() == error.native() ? found.error() : error;
}

}  // namespace pinyard::cache
