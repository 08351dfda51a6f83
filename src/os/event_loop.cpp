#include "os/event_loop.hpp"

#include <sys/epoll.h>

#include <array>
#include <span>

#include "os/futex.hpp"

namespace pinyard::os {
namespace {

// If the application has closed the stop event, nothing can wake the thread for stop().
constexpr int longest_sleep_ms = 1000;

Result<void> add_to_epoll(int epoll, int descriptor, std::uint64_t number) noexcept {
  epoll_event event{.events = EPOLLIN, .data = {.u64 = number}};
  if (::epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event) == 0) return {};
  return system_failure(errno, "cannot watch a socket");
}

}  // namespace

Result<void> EventLoop::Subscription::start(EventLoop& loop, int socket, Reader& reader) {
  const std::lock_guard lock{loop.mutex_};
  number_ = ++loop.last_number_;
  loop.readers_.emplace(number_, &reader);
  loop_ = &loop;
  socket_ = DescriptorRef{socket};
  return add_to_epoll(loop.epoll_.get(), socket, number_);
}

void EventLoop::Subscription::mute() const noexcept {
  ::epoll_ctl(loop_->epoll_.get(), EPOLL_CTL_DEL, socket_.get(), nullptr);
}

void EventLoop::Subscription::stop() noexcept {
  if (loop_ == nullptr) return;
  mute();
  const std::lock_guard lock{loop_->mutex_};
  loop_->readers_.erase(number_);
  loop_ = nullptr;
}

Result<void> EventLoop::open() noexcept {
  epoll_ = make_descriptor([] { return ::epoll_create1(EPOLL_CLOEXEC); });
  if (!epoll_) return system_failure(errno, "cannot make an epoll descriptor");
  auto event = make_event();
  PINYARD_TRY(event);
  stop_event_ = std::move(*event);
  spare_ = make_event().value_or(Descriptor{});
  return add_to_epoll(epoll_.get(), stop_event_.get(), stop_number);
}

Result<void> EventLoop::start(const char* name, std::function<void()> body) {
  if (thread_) return {};
  auto thread = ServiceThread::start(name, std::move(body));
  PINYARD_TRY(thread);
  thread_ = std::move(*thread);
  return {};
}

void EventLoop::stop() noexcept {
  if (!thread_) return;
  stopping_.store(1);
  raise_event(stop_event_.get());
  futex_wake(stopping_, FutexScope::process);
  thread_.join();
  clear_event(stop_event_.get());
  stopping_.store(0);
}

void EventLoop::run() noexcept {
  std::array<epoll_event, 32> events{};
  while (stopping_.load() == 0) {
    const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), longest_sleep_ms);
    if (count < 0 && errno != EINTR) futex_wait(stopping_, 0, FutexScope::process);  // lost()
    for (const epoll_event& event : std::span{events}.first(std::max(count, 0))) {
      if (event.data.u64 == stop_number) return;
      dispatch(event.data.u64);
    }
  }
}

void EventLoop::dispatch(std::uint64_t number) noexcept try {
  const std::lock_guard lock{mutex_};
  if (const auto found = readers_.find(number); found != readers_.end()) found->second->readable();
} catch (const std::bad_alloc&) {
  sleep_for(std::chrono::milliseconds{1});  // the socket may still be readable
}

}  // namespace pinyard::os
