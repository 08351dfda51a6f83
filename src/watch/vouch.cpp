#include "watch/vouch.hpp"

#include <tuple>

#include "watch/state.hpp"

namespace pinyard::watch {

Result<void> vouch(Range pages, Voucher& voucher) noexcept {
  if (pages.empty()) return fail(Errc::invalid, "a pool cannot be empty");
  return guarded([&] { return State::obtain().vouchers.add(pages, voucher); });
}

void withdraw(Range pages) noexcept {
  State* state = State::existing();
  if (state == nullptr) return;
  const bool pinned = state->vouchers.remove(pages);
  state->events.report({pages});
  // Not unpinned here: the caller may hold a lock that a registrar takes. Without the thread, the
  // next call of a cache does it.
  if (pinned) std::ignore = state->janitor.start();
}

Voucher* voucher_of(Range range) noexcept {
  State* state = State::existing();
  return state == nullptr ? nullptr : state->vouchers.find(range);
}

}  // namespace pinyard::watch
