// The hazard slots of every thread that has used one store. A thread announces a hold with a plain
// store; the rare writer pays with a heavy fence and a look at all the slots.
#pragma once

#include <cstdint>
#include <vector>

#include <pinyard/detail/lookup.hpp>

#include "ranges/entry.hpp"

namespace pinyard::ranges {

class ThreadHazards;

class HazardList {
 public:
  explicit HazardList(detail::Lookup& lookup) noexcept;
  HazardList(const HazardList&) = delete;
  HazardList& operator=(const HazardList&) = delete;
  ~HazardList();

  // These four need no lock.
  [[nodiscard]] detail::Hazards* mine() const noexcept;
  // A slot for the thread's next hold, which Hold::vacate() must return. Null if none is left.
  static detail::Slot* vacant_slot(detail::Hazards& own) noexcept;
  // A slot that is always vacant, since its hold must turn into a count at once.
  static detail::Slot& transient(detail::Hazards& own) noexcept;
  // After a release: the reference that the store left in the slot, now the caller's to drop.
  static Entry* take_claim(detail::Slot& slot) noexcept;

  // The rest needs the store's lock.
  detail::Hazards* join() noexcept;  // null if there is no index or no memory left
  // While they are not offered, every thread seems to have no slots. Holds in them stay.
  void offer_slots(bool offered) noexcept;
  [[nodiscard]] std::uint64_t hits() const noexcept;

  // Makes every earlier hold visible, as the two below need. False if that cannot be done.
  [[nodiscard]] bool await_announcements() const noexcept;

  // Clears `mark` from the state of each entry that a slot holds. Marked entries must not be live.
  void clear_held(std::uint64_t mark) noexcept;

  // Gives each slot that holds a retiring entry a reference to it, which its release will drop.
  // Adds to `released` the entries of earlier claims that lose their last reference on the way.
  void claim_retiring(EntryList& released) noexcept;

 private:
  template <class Visit>
  void for_each_slot(Visit&& visit) noexcept;

  detail::Lookup& lookup_;
  std::vector<ThreadHazards*> hazards_;
  bool offered_ = true;
};

}  // namespace pinyard::ranges
