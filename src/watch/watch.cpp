#include "watch/watch.hpp"

#include "watch/state.hpp"

void pinyard::v1::pages_lost(const void* address, std::size_t size) noexcept {
  watch::State* state = watch::State::existing();
  if (state == nullptr || size == 0) return;
  state->events.report({Range::of(address, size).rounded_out(os::page_size())});
}

namespace pinyard::watch {

Result<detail::Gate> subscribe(Listener& listener, Watch mode) noexcept {
  return guarded([&]() -> Result<detail::Gate> {
    State& state = State::obtain();
    PINYARD_TRY(state.delivery.add(listener));
    return detail::Gate{mode == Watch::strict ? state.gates.never_open() : state.gates.common()};
  });
}

bool catch_up(Range range, Watch) noexcept {
  State* state = State::existing();
  if (state == nullptr) return false;
  const bool landed = state->events.await_flights(range);
  state->delivery.deliver();
  return landed;
}

void catch_up() noexcept {
  if (State* state = State::existing()) state->delivery.deliver();
}

void request_tidy() noexcept {
  if (State* state = State::existing()) state->delivery.request_tidy();
}

Coverage cover(Range pages, Watch mode) noexcept {
  State* state = State::existing();
  if (state == nullptr) return {Cover::unwatched, "no cache was made in this process"};
  if (state->vouchers.cover(pages)) return {Cover::vouched};
  if (mode != Watch::manual) return {Cover::unwatched, "no watcher is running"};
  if (!state->janitor.start()) return {Cover::unwatched, "the janitor thread cannot be started"};
  return {Cover::watched};
}

Result<bool> pinning(Range pages) noexcept {
  State* state = State::existing();
  return guarded([&]() -> Result<bool> { return state != nullptr && state->vouchers.pin(pages); });
}

void unpinned(Range pages) noexcept {
  if (State* state = State::existing()) state->vouchers.unpin(pages);
}

}  // namespace pinyard::watch
