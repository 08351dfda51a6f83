#pragma once

#include <cstddef>

#include "os/table_memory.hpp"
#include "ranges/entry.hpp"

namespace pinyard::ranges {

struct PayloadLayout {
  std::size_t size = 0;
  std::size_t alignment = 1;
};

// Memory for the entries of one store. It is reused but not freed before the store is, because a
// lookup may still be about to read the state of an entry that has left the index.
class Arena {
 public:
  explicit Arena(PayloadLayout payload) noexcept;

  Entry& take() {  // throws std::bad_alloc
    if (spare_.empty()) add_slab();
    return spare_.take_front();
  }
  void give_back(Entry& entry) noexcept { spare_.push_front(entry); }
  void give_back(EntryList& entries) noexcept { spare_.take_all(entries); }

 private:
  void add_slab();

  std::size_t alignment_;
  std::size_t stride_;
  EntryList spare_;
  bool has_slab_ = false;
  os::TableMemory memory_;
};

}  // namespace pinyard::ranges
