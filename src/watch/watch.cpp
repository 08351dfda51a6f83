#include "watch/watch.hpp"

#include <tuple>

#include "base/log.hpp"
#include "watch/owner.hpp"
#include "watch/state.hpp"
#include "watch/status.hpp"

void pinyard::pages_lost(const void* address, std::size_t size) noexcept {
  watch::State* state = watch::State::existing();
  if (state == nullptr || size == 0) return;
  state->events.report({Range::of(address, size).rounded_out(os::page_size())});
}

namespace pinyard::watch {
namespace {

using Reach = Fallback::Reach;

void warn_once(std::atomic<bool>& warned, std::string_view text) noexcept {
  if (!warned.load() && !warned.exchange(true)) log::write(log::Level::warning, text);
}

// Makes up for hooks that are missing, in doubt or bypassed, by asking the kernel.
bool ask_kernel_if_needed(State& state, Range range, Watch mode) noexcept {
  if (mode != Watch::strict) {
    if ((state.events.gate() & shut::hooks_suspect) != 0) state.fallback.retest_hooks();
    const std::uint64_t reasons =
        state.userfault.running() ? shut::hooks_fall_short : shut::doubts_about_hooks;
    const std::uint64_t found = state.events.gate() & reasons;
    if (mode == Watch::manual || found == 0) return true;
    if (found == shut::raw_calls) {
      warn_once(
          state.warned_of_raw_calls,
          "this process maps or unmaps cached memory without libc, so each hit outside a pool "
          "now makes a system call");
    }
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

bool is_covered_already(State& state, Range pages, Watch mode) noexcept {
  return state.janitor.running() &&
         (mode == Watch::manual ||
          (state.fallback.reach(mode) == Reach::all && is_requested(state, pages) &&
           state.events.libc_mappings().contains(pages)));
}

Result<void> start_watching(State& state, Watch mode) noexcept {
  PINYARD_TRY(state.janitor.start());
  if (mode == Watch::manual || state.fallback.reach(mode) != Reach::untried) return {};
  return guarded([&]() -> Result<void> {
    state.fallback.start(mode);
    return {};
  });
}

Coverage check_reach(State& state, Range pages, Watch mode) noexcept {
  constexpr std::string_view unvouched =
      "userfaultfd is off, so raw system calls would go unseen, and only pools are cached; allow "
      "userfaultfd, or if every memory call goes through libc, use Watch::hooks or set "
      "watch.trust_libc=true";
  switch (state.fallback.reach(mode)) {
    case Reach::all: return {Cover::watched};
    case Reach::all_but_the_heap:
      if (!pages.overlaps(below_the_break())) return {Cover::watched};
      return {Cover::unwatched, "another library has taken over brk, and userfaultfd is off"};
    case Reach::none_unless_vouched:
      warn_once(state.warned_of_no_userfaultfd, unvouched);
      return {Cover::unwatched, unvouched};
    default: return {Cover::unwatched, "no watcher works here; `pinyard doctor` says why"};
  }
}

[[gnu::noinline]] Coverage cover_afresh(State& state, Range pages, Watch mode,
                                        bool owned) noexcept {
  if (!start_watching(state, mode)) {
    return {Cover::unwatched, "no thread or memory is left for the watcher"};
  }
  if (owned) return {Cover::owned};
  if (mode == Watch::manual) return {Cover::watched};

  if (const Coverage reach = check_reach(state, pages, mode); !reach.cacheable()) return reach;
  if (!is_requested(state, pages)) {
    if (const Coverage admitted = state.admission.admit(pages); !admitted.cacheable())
      return admitted;
  }
  state.admission.check_origin(pages);
  // If the hooks failed a test meanwhile, the purge may have come before our admission.
  return check_reach(state, pages, mode);
}

// It comes after the pool has heard of the pin, since a pool makes its huge pages then, and the
// kernel maps none into a watched area.
void watch_owned(State& state, Range pages) noexcept {
  // A trim that the pin has waited for must spoil the pending entry, not the published one.
  std::ignore = state.delivery.deliver(pages);
  const Reach by_hooks = state.fallback.reach(Watch::hooks);
  const bool can_watch =
      state.userfault.running() || by_hooks == Reach::all || by_hooks == Reach::all_but_the_heap;
  if (can_watch && !is_requested(state, pages)) state.admission.admit_owned(pages, state.owned);
}

[[gnu::noinline]] Result<bool> pin_owned(State& state, Range pages, Watch mode,
                                         bool collapse) noexcept {
  return guarded([&]() -> Result<bool> {
    state.owned.pin(pages, collapse);
    if (mode != Watch::manual) watch_owned(state, pages);
    return true;
  });
}

}  // namespace

Result<detail::Gate> subscribe(Listener& listener, Watch mode) noexcept {
  return guarded([&]() -> Result<detail::Gate> {
    State& state = State::obtain();
    PINYARD_TRY(state.enrol());
    PINYARD_TRY(state.delivery.add(listener));
    if (mode == Watch::automatic || mode == Watch::hooks) state.fallback.prepare();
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
  const bool owned = state->owned.cover(pages);
  if (owned && (mode == Watch::manual || state->fallback.reach(mode) != Reach::untried))
    return {Cover::owned};
  if (!owned && is_covered_already(*state, pages, mode)) return {Cover::watched};
  return cover_afresh(*state, pages, mode, owned);
}

[[gnu::flatten]] bool is_watched(Range pages, Watch mode) noexcept {
  State* state = State::existing();
  return state != nullptr && !state->owned.may_own(pages) &&
         is_covered_already(*state, pages, mode);
}

bool defer_watching(Range pages, Watch mode) noexcept {
  State& state = *State::existing();
  return mode != Watch::strict && mode != Watch::manual &&
         state.fallback.reach(mode) == Reach::all &&
         (state.events.gate() & shut::hooks_fall_short) == 0 && !state.owned.may_own(pages) &&
         state.admission.defer(pages);
}

bool was_deferred(Range pages) noexcept {
  return State::existing()->events.deferred().overlap(pages) != Overlap::none;
}

bool is_owned(Range range) noexcept {
  State* state = State::existing();
  return state != nullptr && state->owned.cover(range);
}

Result<bool> pinning(Range pages, Watch mode, bool collapse) noexcept {
  State* state = State::existing();
  if (state == nullptr || !state->owned.may_own(pages)) return false;
  return pin_owned(*state, pages, mode, collapse);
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
