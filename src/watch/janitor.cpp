#include "watch/janitor.hpp"

#include <tuple>

#include "base/failure.hpp"
#include "watch/kernel.hpp"
#include "watch/libc_code.hpp"

namespace pinyard::watch {

Result<void> Janitor::launch() noexcept {
  never_unload();
  const Lock lock{mutex_};
  if (thread_) return {};
  auto thread = guarded([this] {
    return os::ServiceThread::start("pinyard-janitor",
                                    [this, shift = shift_.load()] { serve(shift); });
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
    shift_.fetch_add(1);
    doorbell_.urge();
  }
  leaving.join();
}

void Janitor::stand_down() noexcept {
  exiting_.store(true);
  std::ignore = wait_until([this] { return !busy_.load(); }, std::chrono::seconds{1});
}

void Janitor::serve(unsigned shift) noexcept {
  const auto on_duty = [&] { return shift_.load() == shift; };
  const auto due = [&] { return !exiting_.load() && chores_.due(); };
  while (on_duty()) {
    busy_.store(true);  // before the look at exiting_, as stand_down() does the reverse
    const bool worked = due();
    if (worked) chores_.run();
    busy_.store(false);

    doorbell_.announce(worked);
    if (on_duty() && (worked || !due())) doorbell_.wait(worked);
  }
  doorbell_.urge();  // a successor may have missed a ring because of our last announcement
}

}  // namespace pinyard::watch
