#include "watch/delivery.hpp"

#include "base/failure.hpp"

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
  const bool landed = events_.await_flights(range);
  deliver();
  return landed;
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

// The set goes first: a miss that still finds its range there has marked it as pending already.
void Delivery::apply(Loss loss) noexcept {
  RangeSet& watched = events_.watched();
  if (!loss.still_mapped && watched.overlap(loss.pages) != Overlap::none) {
    loss.pages = RangeSet::Edit{watched}.erase(loss.pages);
  }
  for (const auto& slot : listeners_) {
    if (Listener* listener = slot.load()) listener->lost(loss.pages);
  }
  request_tidy();
}

void Delivery::request_tidy() noexcept {
  if (!tidy_requested_.load()) tidy_requested_.store(true);
  events_.doorbell().ring();
}

void Delivery::tidy() noexcept {
  if (!tidy_requested_.exchange(false)) return;
  for (const auto& slot : listeners_) {
    if (Listener* listener = slot.load()) listener->tidy();
  }
}

}  // namespace pinyard::watch
