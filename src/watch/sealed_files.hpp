// Finds out whether a mapped memfd can lose pages. Seals can be read only through a descriptor.
#pragma once

#include <array>
#include <cstdint>

#include "watch/events/areas.hpp"

namespace pinyard::watch {

// For one thread at a time. It never allocates.
class SealedFiles {
 public:
  // Whether the area shares a memfd that nobody can shrink or punch a hole in.
  [[nodiscard]] bool keeps_its_pages(const Area& area) noexcept;

 private:
  // A search looks at every descriptor, and a file that is not cached is asked about at each
  // acquire.
  struct Search {
    std::uint64_t inode = 0;
    int found = -1;
    unsigned rest = 0;  // questions to let pass before a search that found nothing is repeated
  };

  std::array<Search, 64> searches_{};  // by inode
};

}  // namespace pinyard::watch
