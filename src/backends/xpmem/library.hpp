// XPMEM's user library, opened at run time. Its calls fail with -1 and errno.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

#include <pinyard/result.hpp>

namespace pinyard::backends::xpmem {

using Id = std::int64_t;  // of a segment, or of a permit to attach one

struct Place {
  Id permit;
  off_t offset;
};

inline constexpr std::size_t whole_address_space = SIZE_MAX;
inline constexpr int read_and_write = 2;  // attaching always needs both
inline constexpr int by_file_mode = 1;

struct Library {
  // It stays loaded for the life of the process.
  static Result<const Library*> load();

  int (*version)() = nullptr;
  Id (*make)(void* address, std::size_t size, int permit_type, void* permit_value) = nullptr;
  int (*remove)(Id segment) = nullptr;
  Id (*get)(Id segment, int flags, int permit_type, void* permit_value) = nullptr;
  int (*release)(Id permit) = nullptr;
  void* (*attach)(Place place, std::size_t size, void* at) = nullptr;
  int (*detach)(void* address) = nullptr;
};

}  // namespace pinyard::backends::xpmem
