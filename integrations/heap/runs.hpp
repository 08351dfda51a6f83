// Which pages of an arena are in use. A run is a row of pages: a block, or free space. The tags lie
// outside the arena, so free pages are never touched. The caller locks, except where noted.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

namespace pinyard::heap {

using Page = std::uint32_t;  // a page's number in its arena, or a count of pages

// Free pages. Clean ones take no memory and read as zeroes; dirty ones are kept for the next block.
enum class Space : std::uint8_t { clean, dirty };

struct Run {
  Page first = 0;
  Page pages = 0;

  [[nodiscard]] Page end() const noexcept { return first + pages; }
};

class Runs {
 public:
  // One for each page; all zeroes at first.
  struct Tag {
    std::atomic<Page> used;  // not 0: a block starts here, and has so many pages
    Page reserved;           // of that block, with the clean pages that it may grow into
    Page free;               // not 0: a free run starts here, and has so many pages
    Page previous, next;     // in that run's list
    Page start;              // of the free run that ends here, if one does
    Space space;
  };

  void init(Tag* tags, Page count) noexcept;

  // Pages that are taken belong to the caller until it puts them back.
  std::optional<Run> take(Space space, Page pages, Page alignment) noexcept;
  std::optional<Run> take_any(Space space) noexcept;
  bool take_at(Run run) noexcept;  // all of it, clean or dirty, or nothing
  void put(Space space, Run run) noexcept;

  [[nodiscard]] Page dirty_pages() const noexcept { return dirty_pages_; }

  // These need no lock: a block's tag is its holder's.
  void mark_block(Run used, Page reserved) noexcept;
  [[nodiscard]] Run block_at(Page first) const noexcept { return {first, tags_[first].used}; }
  [[nodiscard]] Page reserved_at(Page first) const noexcept { return tags_[first].reserved; }
  [[nodiscard]] std::optional<Run> block_around(Page page) const noexcept;

 private:
  static constexpr Page none = UINT32_MAX;
  static constexpr int longest_search = 16;  // of runs that may be too short, in one list

  Page& list_of(Space space, Page pages) noexcept;
  void link(Space space, Run run) noexcept;
  Run unlink(Page first) noexcept;
  Run carve(Page first, Run wanted) noexcept;

  Tag* tags_ = nullptr;
  Page count_ = 0;
  Page dirty_pages_ = 0;
  std::array<std::array<Page, 33>, 2> lists_{};  // by Space, and by the bit width of the length
};

}  // namespace pinyard::heap
