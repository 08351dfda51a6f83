#include "share/event_loop.hpp"

#include <sys/epoll.h>

#include <array>
#include <span>

#include "os/futex.hpp"

namespace pinyard::share {
namespace {

Result<void> add_to_epoll(int epoll, int descriptor, std::uint64_t number) noexcept {
  epoll_event event{.events = EPOLLIN, .data = {.u64 = number}};
  if (::epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event) == 0) return {};
  return system_failure(errno, "cannot watch a socket");
}

}  // namespace

Result<void> EventLoop::Watch::start(EventLoop& loop, int socket, Reader& reader) noexcept {
  const std::lock_guard lock{loop.mutex_};
  number_ = ++loop.last_number_;
  PINYARD_TRY(guarded([&]() -> Result<void> {
    loop.readers_.emplace(number_, &reader);
    return {};
  }));
  loop_ = &loop;
  socket_ = socket;
  return add_to_epoll(loop.epoll_.get(), socket, number_);
}

void EventLoop::Watch::mute() const noexcept {
  ::epoll_ctl(loop_->epoll_.get(), EPOLL_CTL_DEL, socket_, nullptr);
}

void EventLoop::Watch::stop() noexcept {
  if (loop_ == nullptr) return;
  mute();
  const CancelDeferred deferred;
  std::unique_lock lock{loop_->mutex_};
  loop_->readers_.erase(number_);
  loop_->call_ended_.wait(lock, [this] {
    return loop_->calling_ != number_ || ::pthread_equal(loop_->caller_, ::pthread_self()) != 0;
  });
  loop_ = nullptr;
}

Result<void> EventLoop::open() noexcept {
  epoll_ = os::make_descriptor([] { return ::epoll_create1(EPOLL_CLOEXEC); });
  if (!epoll_) return system_failure(errno, "cannot make the endpoint's epoll descriptor");
  auto event = os::make_event();
  PINYARD_TRY(event);
  stop_event_ = std::move(*event);
  return add_to_epoll(epoll_.get(), stop_event_.get(), stop_number);
}

Result<void> EventLoop::start(std::function<void()> body) {
  if (thread_) return {};
  auto thread = os::ServiceThread::start("pinyard-share", std::move(body));
  PINYARD_TRY(thread);
  thread_ = std::move(*thread);
  return {};
}

void EventLoop::stop() noexcept {
  if (!thread_) return;
  os::raise_event(stop_event_);
  thread_.join();
  os::clear_event(stop_event_);
}

void EventLoop::run() noexcept {
  std::array<epoll_event, 32> events{};
  for (;;) {
    const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), -1);
    if (count < 0 && errno != EINTR) return;  // the application has closed our descriptor
    for (const epoll_event& event : std::span{events}.first(std::max(count, 0))) {
      if (event.data.u64 == stop_number) return;
      dispatch(event.data.u64);
    }
  }
}

void EventLoop::dispatch(std::uint64_t number) noexcept {
  std::unique_lock lock{mutex_};
  const auto found = readers_.find(number);
  if (found == readers_.end()) return;
  Reader& reader = *found->second;
  calling_ = number;
  caller_ = ::pthread_self();
  lock.unlock();
  try {
    reader.readable();
  } catch (const std::bad_alloc&) {
    os::sleep_for(std::chrono::milliseconds{1});  // the socket may still be readable
  }
  lock.lock();
  calling_ = stop_number;
  call_ended_.notify_all();
}

}  // namespace pinyard::share
