#pragma once

#include <pthread.h>

#include <csignal>
#include <functional>
#include <optional>
#include <utility>

#include <pinyard/result.hpp>

#include "os/fork.hpp"

namespace pinyard::os {

// Blocks, on this thread, every signal but those of faults.
class SignalsBlocked {
 public:
  SignalsBlocked() noexcept;
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t before_{};
};

// A thread of the library's own. It takes none of the application's signals. Its owner tells it to
// stop before join() or the destructor; in a forked child, where it does not exist, neither waits.
class ServiceThread {
 public:
  // `name` is a literal of at most 15 characters.
  static Result<ServiceThread> start(const char* name, std::function<void()> body);

  ServiceThread() noexcept = default;
  ServiceThread(ServiceThread&& other) noexcept : running_{std::exchange(other.running_, {})} {}
  ServiceThread& operator=(ServiceThread other) noexcept {
    std::swap(running_, other.running_);
    return *this;
  }
  ~ServiceThread() { join(); }

  explicit operator bool() const noexcept { return running_ && !running_->mark.inherited(); }
  bool is_current() const noexcept;
  // From the thread itself, this detaches it.
  void join() noexcept;

 private:
  struct Running {
    pthread_t thread;
    ForkMark mark;
  };
  std::optional<Running> running_;
};

}  // namespace pinyard::os
