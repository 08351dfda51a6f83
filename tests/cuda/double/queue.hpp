// The work of one stream: it runs in order, on a thread of its own, after the call has returned.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace cuda_double {

class Queue : public std::enable_shared_from_this<Queue> {
 public:
  void push(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    waiting_.push_back(std::move(work));
    if (pushed_++ == finished_) {
      std::thread([self = shared_from_this()] { self->drain(); }).detach();
    }
  }

  bool idle() {
    const std::lock_guard lock(mutex_);
    return pushed_ == finished_;
  }

  // A function that waits for the work pushed so far, and for nothing later.
  std::function<void()> barrier() {
    const std::lock_guard lock(mutex_);
    return [self = shared_from_this(), target = pushed_] {
      std::unique_lock waiting(self->mutex_);
      self->progress_.wait(waiting, [&] { return self->finished_ >= target; });
    };
  }

 private:
  void drain() {
    std::unique_lock lock(mutex_);
    while (!waiting_.empty()) {
      std::function<void()> work = std::move(waiting_.front());
      waiting_.pop_front();
      lock.unlock();
      work();
      work = nullptr;  // Whoever waits for the work may count on its memory being let go.
      lock.lock();
      ++finished_;
      progress_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable progress_;
  std::deque<std::function<void()>> waiting_;
  std::uint64_t pushed_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace cuda_double
