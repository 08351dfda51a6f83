// Locks on bytes of a file, by which a process shows others that it is alive.
#pragma once

#include "os/kept_descriptor.hpp"
#include "os/mapping.hpp"

namespace pinyard::os {

// An open file description whose locks last until this object or this process ends. A mapping keeps
// the description, so they outlast closefrom(), except on overlayfs, which maps the file below it.
// A forked child keeps neither the mapping nor the descriptor.
class FileLock {
 public:
  // `opener` gives a readable description that nobody else has, as reopen() does. May throw
  // std::bad_alloc.
  static Result<FileLock> open(const std::function<Result<Descriptor>()>& opener);

  FileLock() noexcept = default;
  FileLock(FileLock&& other) noexcept = default;
  FileLock& operator=(FileLock other) noexcept {
    std::swap(file_, other.file_);
    std::swap(keeper_, other.keeper_);
    std::swap(mark_, other.mark_);
    return *this;
  }
  ~FileLock();

  explicit operator bool() const noexcept { return static_cast<bool>(file_); }
  [[nodiscard]] int get() const noexcept { return file_.get(); }  // as DescriptorRef::get()

  // Takes a read lock on the byte. False, with errno, if it cannot.
  [[nodiscard]] bool lock(off_t byte) const noexcept;

  // Saves a descriptor. Take the locks first.
  void close_descriptor() noexcept { file_ = {}; }

 private:
  UnsharedDescriptor file_;
  Mapping keeper_;
  ForkMark mark_;
};

// Whether a description other than `file` has a read lock on the byte. When in doubt it says yes.
[[nodiscard]] bool is_locked(int file, off_t byte) noexcept;

// The same, through a descriptor that the application may have closed.
[[nodiscard]] inline bool is_locked(const DescriptorRef& file, off_t byte) noexcept {
  return is_locked(file.unchecked(), byte) || file.lost();
}

}  // namespace pinyard::os
