#include "watch/owner.hpp"

#include <tuple>

#include "watch/state.hpp"

namespace pinyard::watch {

Result<void> own(Range pages, RangeOwner& owner) noexcept {
  if (pages.empty()) return fail(Errc::invalid, "a pool cannot be empty");
  return guarded([&] { return State::obtain().owned.add(pages, owner); });
}

void disown(Range pages) noexcept {
  State* state = State::existing();
  if (state == nullptr) return;
  const bool pinned = state->owned.remove(pages);
  state->events.report({pages});
  if (!pinned) return;
  state->delivery.before_unmap();
  // What can wait is not unpinned here: the caller may hold a lock that a registrar takes. Without
  // the thread, the next call of a cache does it.
  std::ignore = state->janitor.start();
}

}  // namespace pinyard::watch
