#pragma once

#include <functional>
#include <utility>

#include "os/descriptor.hpp"
#include "os/fork.hpp"

namespace pinyard::os {

// A descriptor that fork() closes in the child, for one whose closing tells others that this
// process has ended: a lock, or a listening socket.
class UnsharedDescriptor {
 public:
  // No fork() happens while `opener` runs. May throw std::bad_alloc.
  static Result<UnsharedDescriptor> open(const std::function<Result<Descriptor>()>& opener);

  UnsharedDescriptor() noexcept = default;
  UnsharedDescriptor(UnsharedDescriptor&& other) noexcept
      : fd_{std::exchange(other.fd_, -1)}, mark_{other.mark_} {}
  UnsharedDescriptor& operator=(UnsharedDescriptor other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(mark_, other.mark_);
    return *this;
  }
  ~UnsharedDescriptor();

  int get() const noexcept { return fd_; }
  explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  int fd_ = -1;
  ForkMark mark_;
};

}  // namespace pinyard::os
