// Stops watching what no cache needs, so that the application's own calls there cost nothing.
//
// Whole mappings are watched, and the kernel makes each loss in them wait for the reader. Once a
// loss misses every requested page, all of the mapping between the nearest requested pages is
// unwatched, until a miss asks for some of it. That splits the mapping.
#pragma once

#include <array>
#include <atomic>

#include "watch/delivery.hpp"
#include "watch/userfaultfd/userfault.hpp"

namespace pinyard::watch {

class Pruner {
 public:
  Pruner(Events& events, Delivery& delivery, Userfault& userfault) noexcept
      : events_(events), delivery_(delivery), userfault_(userfault) {}

  // These three are on the event path.
  void before_call(Range pages) noexcept;  // a hooked call is about to lose these watched pages
  void after_event(Range pages) noexcept;  // the reader has heard of a loss that nobody requested
  [[nodiscard]] bool has_pruned(Range pages) const noexcept {
    return pruned_.overlap(pages) != Overlap::none;
  }

  // Both run inside Delivery::edit(). A miss in an area that was pruned watches only its own pages,
  // since pruning the rest again would walk its page tables again.
  [[nodiscard]] bool keeps_unwatched(Range area) const noexcept;
  void note_watched(Range pages) noexcept;

  void add_cache() noexcept;
  void remove_cache() noexcept;

  std::atomic<bool> crowded{false};  // the process has no mappings to spare

 private:
  [[nodiscard]] Range unused_around(Range pages) const noexcept;
  [[nodiscard]] bool may_split() const noexcept;
  void prune(Range within) noexcept;
  void unwatch(Range pages) noexcept;

  struct Recent {
    Range unused;
    unsigned events;
  };

  Events& events_;
  Delivery& delivery_;
  Userfault& userfault_;
  // All below changes only inside Delivery::edit().
  std::size_t caches_ = 0;
  std::array<Recent, 16> recent_{};
  std::size_t oldest_ = 0;
  RangeSet pruned_;  // only a hint: an unmap does not update it
};

}  // namespace pinyard::watch
