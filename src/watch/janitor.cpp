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
