// A service thread that sleeps until a socket has something, and calls its reader.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "os/kept_descriptor.hpp"
#include "os/thread.hpp"

namespace pinyard::os {

class Reader {
 public:
  // Takes one message and never waits, so that no socket starves another. It may destroy this
  // Reader, and throw std::bad_alloc.
  virtual void readable() = 0;

 protected:
  ~Reader() = default;
};

class EventLoop {
 public:
  // While it lasts the Reader is called. Its end waits for a call in progress on another thread.
  class Subscription {
   public:
    Subscription() noexcept = default;
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;
    ~Subscription() { stop(); }

    Result<void> start(EventLoop& loop, int socket, Reader& reader);
    void stop() noexcept;
    void mute() const noexcept;  // no more calls; may race with stop()

   private:
    EventLoop* loop_ = nullptr;
    std::uint64_t number_ = 0;
    DescriptorRef socket_;
  };

  ~EventLoop() { stop(); }

  Result<void> open() noexcept;
  // Starts the thread. `body` calls run(), which serves until stop(). Subscriptions outlast that.
  Result<void> start(const char* name, std::function<void()> body);
  void run() noexcept;
  void stop() noexcept;

  // The application has closed its descriptors, so it serves nobody any more.
  [[nodiscard]] bool lost() const noexcept { return epoll_.lost(); }

 private:
  friend class Listener;
  static constexpr std::uint64_t stop_number = 0;

  void dispatch(std::uint64_t number) noexcept;

  KeptDescriptor epoll_;
  KeptDescriptor stop_event_;
  std::atomic<std::uint32_t> stopping_{0};
  KeptDescriptor spare_;  // a Listener gives it up to refuse a client when descriptors run out
  ServiceThread thread_;

  std::recursive_mutex mutex_;  // guards what follows, and is held across a Reader's call
  std::unordered_map<std::uint64_t, Reader*> readers_;
  std::uint64_t last_number_ = stop_number;
};

}  // namespace pinyard::os
