// The descriptor that a receiver offers for poll().
//
// No descriptor is in reach of every sender, whatever its namespaces, and none tells of a sender's
// death. So a thread of the receiver's sleeps on the channel's event, and raises an eventfd.
#pragma once

#include <condition_variable>

#include "base/mutex.hpp"
#include "os/descriptor.hpp"
#include "os/thread.hpp"
#include "pool/format/ring.hpp"
#include "pool/member/registry.hpp"

namespace pinyard::pool {

class Notifier final : public Pausable {
 public:
  Notifier(const Membership& membership, const Ring& ring) : membership_(membership), ring_(ring) {}
  Notifier(const Notifier&) = delete;
  Notifier& operator=(const Notifier&) = delete;
  ~Notifier();

  Result<void> open();
  [[nodiscard]] int descriptor() const noexcept { return event_.get(); }

  // After each receive(): lowers the descriptor unless there is more to report.
  void update() noexcept;

  // For checkpoints. The descriptor stays as it is meanwhile.
  void stop() noexcept override;
  Result<void> start() override;

 private:
  [[nodiscard]] bool is_ready() const noexcept;
  void run() noexcept;

  const Membership& membership_;
  const Ring& ring_;
  os::Descriptor event_;
  os::ServiceThread thread_;

  Mutex mutex_;
  std::condition_variable_any changed_;
  bool raised_ PINYARD_GUARDED_BY(mutex_) = false;
  bool stopping_ PINYARD_GUARDED_BY(mutex_) = false;
};

}  // namespace pinyard::pool
