#include "watch/watch.hpp"

#include <tuple>

#include "watch/owner.hpp"
#include "watch/state.hpp"
#include "watch/watchers.hpp"

void pinyard::pages_lost(const void* address, std::size_t size) noexcept {
  watch::State* state = watch::State::existing();
  if (state == nullptr || size == 0) return;
  state->events.report({Range::of(address, size).rounded_out(os::page_size())});
}

namespace pinyard::watch {
namespace {

using Reach = Fallback::Reach;

// Makes up for hooks that are missing or in doubt, by asking the kernel.
bool ask_kernel_if_needed(State& state, Range range, Watch mode) noexcept {
  if (mode != Watch::strict) {
    if ((state.events.gate() & shut::hooks_suspect) != 0) state.fallback.retest_hooks();
    if (mode == Watch::manual || (state.events.gate() & shut::doubts_about_hooks) == 0) return true;
  }
  if (state.owned.cover(range)) return true;
  state.delivery.deliver();
  const Overlap overlap = state.events.watched().overlap(range);
  if (!state.userfault.running()) return overlap == Overlap::none;
  return overlap == Overlap::whole ? state.userfault.await_events(range)
                                   : state.userfault.await_events();
}

bool is_requested(State& state, Range pages) noexcept {
  return state.events.requested().overlap(pages) == Overlap::whole;
}

Result<void> start_watching(State& state, Watch mode) noexcept {
  PINYARD_TRY(state.janitor.start());
  if (mode == Watch::manual || state.fallback.reach(mode) != Reach::untried) return {};
  return guarded([&]() -> Result<void> {
    state.fallback.start(mode);
    return {};
  });
}

Coverage check_reach(const State& state, Range pages, Watch mode) noexcept {
  const Reach reach = state.fallback.reach(mode);
  if (reach == Reach::all) return {Cover::watched};
  if (reach != Reach::all_but_the_heap) {
    return {Cover::unwatched, "no watcher works here; `pinyard doctor` says why"};
  }
  if (!pages.overlaps(below_the_break())) return {Cover::watched};
  return {Cover::unwatched, "another library has taken over brk, and userfaultfd is off"};
}

[[gnu::noinline]] Coverage cover_afresh(State& state, Range pages, Watch mode) noexcept {
  if (!start_watching(state, mode))
    return {Cover::unwatched, "no thread or memory is left for the watcher"};
  if (mode == Watch::manual) return {Cover::watched};

  const Coverage reach = check_reach(state, pages, mode);
  if (!reach.cacheable() || is_requested(state, pages)) return reach;
  const Coverage admitted = state.admission.admit(pages);
  // If the hooks failed a test meanwhile, the purge may have come before our admission.
  return admitted.cacheable() ? check_reach(state, pages, mode) : admitted;
}

}  // namespace

Result<detail::Gate> subscribe(Listener& listener, Watch mode) noexcept {
  return guarded([&]() -> Result<detail::Gate> {
    State& state = State::obtain();
    PINYARD_TRY(state.enrol());
    PINYARD_TRY(state.delivery.add(listener));
    return detail::Gate{mode == Watch::strict ? state.gates.never_open() : state.gates.common()};
  });
}

void cache_began() noexcept { State::existing()->pruner.add_cache(); }
void cache_ended() noexcept { State::existing()->pruner.remove_cache(); }

void stop_janitor_for_exit() noexcept {
  if (State* state = State::existing()) state->janitor.stop_for_exit();
}

bool catch_up(Range range, Watch mode) noexcept {
  State* state = State::existing();
  if (state == nullptr) return false;
  const bool current = ask_kernel_if_needed(*state, range, mode);
  return state->delivery.deliver(range) && current;
}

void catch_up() noexcept {
  if (State* state = State::existing()) state->delivery.deliver();
}

void request_clean_up() noexcept {
  if (State* state = State::existing()) state->delivery.request_clean_up();
}

Coverage cover(Range pages, Watch mode) noexcept {
  State* state = State::existing();
  if (state == nullptr) return {Cover::unwatched, "no cache was made in this process"};
  if (state->owned.cover(pages)) return {Cover::owned};
  const bool ready = mode == Watch::manual ||
                     (state->fallback.reach(mode) == Reach::all && is_requested(*state, pages));
  return ready && state->janitor.running() ? Coverage{Cover::watched}
                                           : cover_afresh(*state, pages, mode);
}

bool defer_watching(Range pages, Watch mode) noexcept {
  State& state = *State::existing();
  return mode != Watch::strict && mode != Watch::manual &&
         state.fallback.reach(mode) == Reach::all &&
         (state.events.gate() & shut::doubts_about_hooks) == 0 && !state.owned.may_own(pages) &&
         state.admission.defer(pages);
}

bool was_deferred(Range pages) noexcept {
  return State::existing()->events.deferred().overlap(pages) != Overlap::none;
}

bool is_owned(Range range) noexcept {
  State* state = State::existing();
  return state != nullptr && state->owned.cover(range);
}

Result<bool> pinning(Range pages) noexcept {
  State* state = State::existing();
  if (state == nullptr || !state->owned.may_own(pages)) return false;
  return guarded([&]() -> Result<bool> {
    state->owned.pin(pages);
    return true;
  });
}

void unpinned(Range pages) noexcept {
  if (State* state = State::existing()) state->owned.unpin(pages);
}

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

Result<Status> start_watcher() noexcept {
  return guarded([]() -> Result<Status> {
    State& state = State::obtain();
    PINYARD_TRY(state.enrol());
    PINYARD_TRY(start_watching(state, Watch::automatic));
    return state.fallback.status();
  });
}

}  // namespace pinyard::watch
