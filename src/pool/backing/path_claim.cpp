#include "pool/backing/path_claim.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "base/failure.hpp"
#include "base/wire.hpp"

namespace pinyard::pool {
namespace {

constexpr off_t bytes_of_a_path = off_t{1} << 22;

struct ClaimRange {
  std::string folder;
  off_t first;
};

// Nothing for a path that cannot be resolved.
std::vector<ClaimRange> claim_ranges(const std::string& path) {
  std::error_code error;
  const std::filesystem::path real = std::filesystem::weakly_canonical(path, error);
  if (error) return {};
  const auto range_in = [&](const std::filesystem::path& folder) {
    const std::string rest = real.lexically_relative(folder).string();
    const auto hash = static_cast<off_t>(checksum(std::as_bytes(std::span{rest})));
    return ClaimRange{folder.string(), hash * bytes_of_a_path};
  };
  const auto device_of = [](const std::filesystem::path& folder) {
    struct stat status {};
    return ::stat(folder.c_str(), &status) == 0 ? status.st_dev : 0;
  };
  std::filesystem::path top = real.parent_path();
  while (top.has_relative_path() && device_of(top.parent_path()) == device_of(top)) {
    top = top.parent_path();
  }
  if (top == real.parent_path()) return {range_in(top)};
  return {range_in(real.parent_path()), range_in(top)};
}

off_t byte_of_inode(const struct stat& file) noexcept {
  return static_cast<off_t>(file.st_ino % bytes_of_a_path);
}

bool has_claim(int folder, off_t first, off_t end) noexcept {
  struct flock probe {};
  probe = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = first, .l_len = end - first};
  return first < end && ::fcntl(folder, F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

}  // namespace

Result<PathClaim> PathClaim::take(const std::string& path, int file) {
  PathClaim claim;
  struct stat status {};
  if (!check_path_names(path, file) || ::fstat(file, &status) != 0) return claim;
  claim.is_taken_ = true;
  for (const ClaimRange& range : claim_ranges(path)) {
    auto folder = os::UnsharedDescriptor::open(
        [&] { return os::open_file(range.folder, O_RDONLY | O_DIRECTORY); });
    if (!folder && folder.error().code() == Errc::exhausted) return folder.error();
    struct flock byte {};
    byte = {.l_type = F_RDLCK,
            .l_whence = SEEK_SET,
            .l_start = range.first + byte_of_inode(status),
            .l_len = 1};
    if (folder && ::fcntl(folder->get(), F_OFD_SETLK, &byte) == 0) {
      claim.folders_.push_back(std::move(*folder));
    }
  }
  return claim;
}

Result<void> check_no_earlier_pool(const std::string& path) {
  for (const ClaimRange& range : claim_ranges(path)) {
    const auto folder = os::open_file(range.folder, O_RDONLY | O_DIRECTORY);
    const off_t end = range.first + bytes_of_a_path;
    if (!folder || !has_claim(folder->get(), range.first, end)) continue;
    // In this order: a file is at its path before its first member claims that.
    if (struct stat status{}; ::stat(path.c_str(), &status) == 0) {
      const off_t own = range.first + byte_of_inode(status);
      if (!has_claim(folder->get(), range.first, own) && !has_claim(folder->get(), own + 1, end)) {
        continue;
      }
    } else if (errno != ENOENT) {
      return system_failure(errno, "cannot examine ", Quoted{path});
    }
    return fail(Errc::busy, "the file of the pool at ", Quoted{path},
                " was removed or replaced, and that pool still has members; end them, or join ",
                "them by their descriptor. Tmp cleaners and systemd's RemoveIPC remove such files");
  }
  return {};
}

Result<void> check_path_names(const std::string& path, int file) noexcept {
  struct stat named {};
  struct stat opened {};
  // Any other failure, as after a change of user, shows nothing.
  if (::fstat(file, &opened) != 0) return {};
  if (::stat(path.c_str(), &named) == 0
          ? named.st_dev == opened.st_dev && named.st_ino == opened.st_ino
          : errno != ENOENT) {
    return {};
  }
  return fail(Errc::stale, "the pool's file ", Quoted{path},
              " was removed or replaced; its members work on, but nobody can join by that path");
}

}  // namespace pinyard::pool
