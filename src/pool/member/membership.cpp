#include "pool/member/membership.hpp"

#include <sys/stat.h>

#include <cerrno>

#include "base/failure.hpp"

namespace pinyard::pool {
namespace {

bool is_same_file(int one, int other) noexcept {
  struct stat first {};
  struct stat second {};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

}  // namespace

Result<os::Descriptor> open_for_locking(int file, std::string_view path, int access) {
  Result<os::Descriptor> opened = os::reopen(file, access);
  if (opened) return opened;
  if (!path.empty()) {
    Result<os::Descriptor> named = os::open_file(path, access | O_NONBLOCK);
    if (named && is_same_file(file, named->get())) return named;
  }
  return with_context(opened.error(), "a member of a shared pool needs /proc to reopen its file");
}

struct flock byte_lock(short type, Serial serial) noexcept {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = serial, .l_len = 1};
}

bool is_alive(int file, Serial serial) noexcept {
  if (serial == 0 || file < 0) return serial != 0;
  return os::is_locked(file, serial);  // A write lock is that of a migration, and does not count.
}

Result<void> Membership::check_file() const noexcept {
  if (!file.lost()) return {};
  return fail_native(Errc::invalid, EBADF,
                     "this process has closed the pool's descriptor, and cannot ",
                     "tell who has died; its blocks are safe, and it can join the pool again");
}

}  // namespace pinyard::pool
