#include "pool/channel/notifier.hpp"

#include "pool/channel/channel.hpp"

namespace pinyard::pool {

Notifier::~Notifier() {
  Registry& all = registry();
  const Lock lock{all.threads};
  std::erase(all.pausables, this);
  stop();
}

Result<void> Notifier::open() {
  auto event = os::make_event();
  PINYARD_TRY(event);
  event_ = std::move(*event);
  {
    // What is there already shows at once.
    const Lock lock{mutex_};
    raised_ = is_ready() && os::raise_event(event_);
  }
  Registry& all = registry();
  const Lock lock{all.threads};
  all.pausables.push_back(this);
  return all.paused ? Result<void>{} : start();
}

void Notifier::update() noexcept {
  if (!ring_.empty()) return;
  const Lock lock{mutex_};
  if (raised_ && !is_ready()) {
    os::clear_event(event_);
    raised_ = false;
    changed_.notify_one();
  }
}

void Notifier::stop() noexcept {
  {
    const Lock lock{mutex_};
    stopping_ = true;
    changed_.notify_one();
  }
  EventCount{ring_.channel().arrival_event}.notify();
  thread_.join();
}

Result<void> Notifier::start() {
  if (thread_) return {};
  {
    const Lock lock{mutex_};
    stopping_ = false;
  }
  auto thread = os::ServiceThread::start("pinyard-poll", [this] { run(); });
  PINYARD_TRY(thread);
  thread_ = std::move(*thread);
  return {};
}

bool Notifier::is_ready() const noexcept { return !ring_.empty() || has_ended(membership_, ring_); }

void Notifier::run() noexcept {
  const EventCount event{ring_.channel().arrival_event};
  for (Backoff backoff;;) {
    std::uint32_t epoch = 0;
    {
      const Lock lock{mutex_};
      while (raised_ && !stopping_) changed_.wait(mutex_);
      if (stopping_) return;
      epoch = event.prepare_wait();
      if (is_ready()) {
        raised_ = true;
        os::raise_event(event_);
        backoff = {};
        continue;
      }
    }
    event.wait(epoch, backoff.next());
  }
}

}  // namespace pinyard::pool
