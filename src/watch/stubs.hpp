// Finds room for stubs within a jump's reach of their sites. Safe inside a hook.
#pragma once

#include <array>
#include <cstdint>

#include "base/range.hpp"

namespace pinyard::watch {

class StubSpace {
 public:
  // The address of arch::stub_size bytes of read-only code, which are never given back; or -errno.
  // `text` is the segment that holds the site.
  long take(std::uintptr_t site, Range text) noexcept;

 private:
  struct Room {
    std::uintptr_t owner = 0;  // the start of the segment that it serves
    Range unused;
  };
  std::array<Room, 2> rooms_{};  // libc's and the loader's
};

}  // namespace pinyard::watch
