// On overlayfs, as in most containers, no mapping keeps a member's lock if the application closes
// its descriptor. There a sleeping thread keeps a copy, in a table of descriptors of its own.
#pragma once

#include <memory>

#include "os/thread.hpp"
#include "pool/member/registry.hpp"

namespace pinyard::pool {

class LockKeeper final : public Pausable {
 public:
  // Null on any other file system.
  static Result<std::unique_ptr<LockKeeper>> where_needed(const os::FileLock& lock);

  explicit LockKeeper(const os::FileLock& lock) noexcept : lock_(lock) {}
  LockKeeper(const LockKeeper&) = delete;
  LockKeeper& operator=(const LockKeeper&) = delete;
  ~LockKeeper();

  Result<void> start() override;
  void stop() noexcept override;

 private:
  enum Step : std::uint32_t { starting, keeping, stopping };

  void keep(int file) noexcept;
  void end_thread() noexcept;

  const os::FileLock& lock_;
  std::atomic<std::uint32_t> step_ = starting;
  os::ServiceThread thread_;
};

}  // namespace pinyard::pool
