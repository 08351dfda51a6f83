// An endpoint's service thread: it sleeps until a socket has something, and calls its reader.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "os/descriptor.hpp"
#include "os/thread.hpp"

namespace pinyard::share {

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
  class Watch {
   public:
    Watch() noexcept = default;
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;
    ~Watch() { stop(); }

    Result<void> start(EventLoop& loop, int socket, Reader& reader) noexcept;
    void stop() noexcept;
    void mute() const noexcept;  // no more calls; may race with stop()

   private:
    EventLoop* loop_ = nullptr;
    std::uint64_t number_ = 0;
    int socket_ = -1;
  };

  Result<void> open() noexcept;
  // Starts the thread with a body that calls run(), which serves until stop(). Watches outlast
  // that.
  Result<void> start(std::function<void()> body);
  void run() noexcept;
  void stop() noexcept;

 private:
  static constexpr std::uint64_t stop_number = 0;

  void dispatch(std::uint64_t number) noexcept;

  os::Descriptor epoll_;
  os::Descriptor stop_event_;
  os::ServiceThread thread_;

  std::mutex mutex_;  // guards what follows; never held across a Reader's call
  std::condition_variable call_ended_;
  std::unordered_map<std::uint64_t, Reader*> readers_;
  std::uint64_t last_number_ = stop_number;
  std::uint64_t calling_ = stop_number;
  pthread_t caller_{};
};

}  // namespace pinyard::share
