#include "share/sealed.hpp"

#include <fcntl.h>

#include <cerrno>

#include "base/failure.hpp"

namespace pinyard::share {

Result<os::Mapping> map_sealed(int file, std::size_t size, int protection) noexcept {
  const int seals = ::fcntl(file, F_GET_SEALS);
  if (seals < 0 && errno != EINVAL) return system_failure(errno, "cannot examine the peer's file");
  const auto actual = os::file_size(file);
  PINYARD_TRY(actual);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || *actual < size) {
    return Error::literal(Errc::corrupt, "the peer sent a file that is unsealed or too short");
  }
  return os::Mapping::create({.size = size, .fd = file, .protection = protection});
}

}  // namespace pinyard::share
