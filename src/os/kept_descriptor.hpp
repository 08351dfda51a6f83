// Descriptors that the library keeps between calls. The application may close them all, as a daemon
// does with closefrom(), and its next files then get the same numbers.
#pragma once

#include <functional>

#include "os/descriptor.hpp"
#include "os/fork.hpp"

namespace pinyard::os {

// A descriptor's number, and enough to tell whether that still names it. Owns nothing.
class DescriptorRef {
 public:
  DescriptorRef() noexcept = default;
  explicit DescriptorRef(int number) noexcept;

  // -1 once the application has closed it, so that a call on it fails with EBADF. Costs one system
  // call for a pipe or a socket, and two for anything else.
  [[nodiscard]] int get() const noexcept;
  [[nodiscard]] int unchecked() const noexcept { return number_; }

  // It was opened, and may have been closed since.
  explicit operator bool() const noexcept { return number_ >= 0; }
  [[nodiscard]] bool lost() const noexcept { return number_ >= 0 && get() < 0; }

 protected:
  void close() noexcept;

 private:
  int number_ = -1;
  std::uint32_t turn_ = 0;
  bool marked_ = false;
  dev_t device_ = 0;
  ino_t inode_ = 0;  // 0: unknown
};

// Owns a descriptor, and never closes a file that has taken over its number.
class KeptDescriptor : public DescriptorRef {
 public:
  KeptDescriptor() noexcept = default;
  // NOLINTNEXTLINE(google-explicit-constructor): it takes the place of a Descriptor
  KeptDescriptor(Descriptor descriptor) noexcept : DescriptorRef{descriptor.get()} {
    descriptor.release();
  }
  KeptDescriptor(KeptDescriptor&& other) noexcept { std::swap<DescriptorRef>(*this, other); }
  KeptDescriptor& operator=(KeptDescriptor other) noexcept {
    std::swap<DescriptorRef>(*this, other);
    return *this;
  }
  ~KeptDescriptor() { close(); }

  void reset() noexcept { close(); }
};

// A kept descriptor that fork() closes in the child, for one whose closing tells others that this
// process has ended: a lock, or a listening socket.
class UnsharedDescriptor : public DescriptorRef {
 public:
  // No fork() happens while `opener` runs. May throw std::bad_alloc.
  static Result<UnsharedDescriptor> open(const std::function<Result<Descriptor>()>& opener);

  UnsharedDescriptor() noexcept = default;
  UnsharedDescriptor(UnsharedDescriptor&& other) noexcept { swap(other); }
  UnsharedDescriptor& operator=(UnsharedDescriptor other) noexcept {
    swap(other);
    return *this;
  }
  ~UnsharedDescriptor();

 private:
  void swap(UnsharedDescriptor& other) noexcept {
    std::swap<DescriptorRef>(*this, other);
    std::swap(key_, other.key_);
    std::swap(mark_, other.mark_);
  }

  std::uint64_t key_ = 0;  // in the list of those that a child closes
  ForkMark mark_;
};

}  // namespace pinyard::os
