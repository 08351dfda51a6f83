// Asks the kernel about this process's mappings. Never allocates or sets errno: hooks use it too.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/range.hpp"

namespace pinyard::watch {

struct Area {  // one line of /proc/self/maps
  Range range;
  bool writable;
  bool private_anonymous;  // hugetlb included
  bool shared_memfd;
  std::uint64_t device;
  std::uint64_t inode;  // of its file, which hugetlb always has; or 0
};

// Opens a descriptor for PROCMAP_QUERY (Linux 6.11), or returns -1 where there is none.
int open_area_query() noexcept;

// One pass over the mappings, from low addresses to high.
class AreaScan {
 public:
  // Without a query descriptor it reads the text of /proc/self/maps, which is far slower.
  explicit AreaScan(int query = -1) noexcept : query_(query) {}
  AreaScan(const AreaScan&) = delete;
  AreaScan& operator=(const AreaScan&) = delete;
  ~AreaScan();

  // The first area that ends above `address`, which must lie beyond the area returned last.
  std::optional<Area> next(std::uintptr_t address) noexcept;
  std::optional<Area> containing(std::uintptr_t address) noexcept;

  [[nodiscard]] bool failed() const noexcept { return failed_; }

 private:
  std::optional<Area> next_from_text(std::uintptr_t address) noexcept;
  std::optional<std::string_view> next_line() noexcept;
  bool refill() noexcept;

  int query_;
  int text_ = -1;
  bool failed_ = false;
  std::string_view unread_;
  std::array<char, 1024> buffer_;
  std::array<char, 128> line_;  // enough for every field we look at; long paths are cut
};

}  // namespace pinyard::watch
