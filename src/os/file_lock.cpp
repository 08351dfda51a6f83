#include "os/file_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

namespace pinyard::os {

Result<FileLock> FileLock::open(const std::function<Result<Descriptor>()>& opener) {
  FileLock made;
  auto file = UnsharedDescriptor::open([&]() -> Result<Descriptor> {
    auto opened = opener();
    PINYARD_TRY(opened);
    struct stat status {};
    if (::fstat(opened->get(), &status) != 0) return system_failure(errno, "cannot examine a file");
    // On hugetlbfs the block is a huge page, and nothing smaller could be unmapped.
    auto keeper = Mapping::create({.size = static_cast<std::size_t>(status.st_blksize),
                                   .fd = opened->get(),
                                   .protection = PROT_NONE,
                                   .flags = MAP_NORESERVE});
    PINYARD_TRY(keeper);
    if (::madvise(keeper->data(), keeper->size(), MADV_DONTFORK) != 0) {
      return system_failure(errno, "cannot keep a lock from forked children");
    }
    made.keeper_ = std::move(*keeper);
    return opened;
  });
  PINYARD_TRY(file);
  made.file_ = std::move(*file);
  return made;
}

FileLock::~FileLock() {
  if (mark_.inherited()) keeper_.release();  // The child may have other memory there.
}

bool FileLock::lock(off_t byte) const noexcept {
  struct flock claim {};
  claim = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return ::fcntl(get(), F_OFD_SETLK, &claim) == 0;
}

bool is_locked(int file, off_t byte) noexcept {
  struct flock probe {};
  probe = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
  return ::fcntl(file, F_OFD_GETLK, &probe) != 0 || probe.l_type == F_RDLCK;
}

}  // namespace pinyard::os
