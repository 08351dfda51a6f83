#include "watch/delivery.hpp"

#include <algorithm>
#include <tuple>

#include "base/failure.hpp"
#include "os/mapping.hpp"
#include "watch/events/kernel.hpp"
#include "watch/hooks/libc_code.hpp"

namespace pinyard::watch {

Result<void> Delivery::add(Listener& listener) noexcept {
  for (auto& slot : listeners_) {
    Listener* present = nullptr;
    if (slot.compare_exchange_strong(present, &listener) || present == &listener) return {};
  }
  return fail(Errc::exhausted, "the watcher takes ", listeners_.size(), " listeners");
}

void Delivery::deliver() noexcept {
  if ((events_.gate() & (shut::losses_queued | shut::delivering)) == 0) return;
  const Lock lock{mutex_};
  events_.deliver([this](Loss loss) PINYARD_UNCHECKED_LOCKING { apply(loss); });
}

bool Delivery::deliver(Range range) noexcept {
  const bool reported = events_.await_in_flight(range);
  deliver();
  return reported;
}

void Delivery::lose_watched(Range range) noexcept {
  const Lock lock{mutex_};
  const RangeSet& watched = events_.watched();
  events_.set(shut::delivering, true);
  for (std::size_t index = watched.size(); index > 0; --index) {
    const Range part = watched.at(index - 1).intersection(range);
    if (!part.empty()) apply({part});
  }
  events_.set(shut::delivering, false);
}

// The range leaves the sets before the listeners hear of it. A miss that still found it in a set
// had reserved its entry before that, so lost() marks that entry as stale.
void Delivery::apply(Loss loss) noexcept {
  if (loss.unannounced && was_raw(loss.pages)) events_.set(shut::raw_calls, true);
  RangeSet& watched = events_.watched();
  if (!loss.still_mapped && watched.overlap(loss.pages) != Overlap::none) {
    loss.pages = RangeSet::Edit{watched}.erase(loss.pages);
  }
  if (events_.deferred().overlap(loss.pages) != Overlap::none) {
    RangeSet::Edit{events_.deferred()}.erase(loss.pages);
  }
  const bool requested = events_.requested().overlap(loss.pages) != Overlap::none;
  if (requested) loss.pages = RangeSet::Edit{events_.requested()}.erase(loss.pages);
  for (const auto& slot : listeners_) {
    if (Listener* listener = slot.load()) listener->lost(loss.pages);
  }
  if (requested) forget_unused_beside(loss.pages);
  request_clean_up();
}

// A hook announces each unmap of an entry's pages. If it had finished before the reader looked, its
// own report came first and has taken the pages out of the requested set.
bool Delivery::was_raw(Range unmapped) noexcept {
  const LibcMappings& libc = events_.libc_mappings();
  return libc.has_stock() && !libc.in_heap(unmapped.begin) &&
         events_.requested().overlap(unmapped) != Overlap::none && in_use(unmapped);
}

// An eviction does not take its pages out of the requested set, so a loss takes out the unused
// pages beside it: at least half of them on each side. A miss meanwhile sees the edit, and takes
// the lock.
void Delivery::forget_unused_beside(Range pages) noexcept {
  const Range around = events_.requested().extended(pages);
  if (around == pages) return;
  const std::size_t page = os::page_size();
  const auto unused = [&](std::size_t size, auto beside) {
    if (size == 0 || in_use(beside(page))) return Range{};
    while (size > page && in_use(beside(size))) size = align_up(size / 2, page);
    return beside(size);
  };
  RangeSet::Edit requested{events_.requested()};
  for (const Range part :
       {unused(pages.begin - around.begin,
               [&](std::size_t size) { return Range::of(pages.begin - size, size); }),
        unused(around.end - pages.end,
               [&](std::size_t size) { return Range::of(pages.end, size); })}) {
    if (!part.empty()) requested.erase(part);
  }
}

bool Delivery::in_use(Range pages) noexcept {
  return std::ranges::any_of(listeners_, [&](const auto& slot) {
    Listener* listener = slot.load();
    return listener != nullptr && listener->uses(pages);
  });
}

void Delivery::request_clean_up() noexcept {
  if (!clean_up_requested_.load()) clean_up_requested_.store(true);
  events_.wakeup().wake();
}

void Delivery::before_unmap() noexcept {
  deliver();
  for (const auto& slot : listeners_) {
    if (Listener* listener = slot.load()) listener->before_unmap();
  }
}

void Delivery::clean_up() noexcept {
  if (!clean_up_requested_.exchange(false)) return;
  for (const auto& slot : listeners_) {
    if (Listener* listener = slot.load()) listener->clean_up();
  }
}

Result<void> Janitor::launch() noexcept {
  never_unload();
  const Lock lock{mutex_};
  if (thread_) return {};
  auto thread = guarded([this] {
    return os::ServiceThread::start("pinyard-janitor",
                                    [this, generation = generation_.load()] { serve(generation); });
  });
  PINYARD_TRY(thread);
  thread_ = std::move(*thread);
  running_.store(true);
  return {};
}

void Janitor::stop() noexcept {
  os::ServiceThread leaving;
  {
    const Lock lock{mutex_};
    leaving = std::move(thread_);
    running_.store(false);
    generation_.fetch_add(1);
    wakeup_.wake_now();
  }
  leaving.join();
}

void Janitor::stop_for_exit() noexcept {
  exiting_.store(true);
  await_idle();
}

void Janitor::await_idle() const noexcept {
  std::ignore = wait_until([this] { return !busy_.load(); }, std::chrono::seconds{1});
}

void Janitor::serve(unsigned generation) noexcept {
  const auto is_current = [&] { return generation_.load() == generation; };
  const auto due = [&] { return !exiting_.load() && work_.due(); };
  while (is_current()) {
    busy_.store(true);  // before the look at exiting_, as stop_for_exit() does the reverse
    const bool worked = due();
    if (worked) work_.run();
    busy_.store(false);

    wakeup_.announce(worked);
    if (is_current() && (worked || !due())) wakeup_.wait(worked);
  }
  wakeup_.wake_now();  // a successor may have missed a wakeup because of our last announcement
}

}  // namespace pinyard::watch
