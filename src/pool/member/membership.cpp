#include "pool/member/membership.hpp"

namespace pinyard::pool {

struct flock byte_lock(short type, Serial serial) noexcept {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = serial, .l_len = 1};
}

bool is_alive(int file, Serial serial) noexcept {
  if (serial == 0 || file < 0) return serial != 0;
  struct flock probe = byte_lock(F_WRLCK, serial);
  return ::fcntl(file, F_OFD_GETLK, &probe) != 0 || probe.l_type != F_UNLCK;
}

}  // namespace pinyard::pool
