// The file descriptor that a receiver offers for poll(). pollers.hpp has the senders' side.
//
// No descriptor tells of a sender's death, and none is in reach of every sender, whatever its user
// and namespaces. A thread of the receiver's covers those two cases, and sleeps through the rest.
#pragma once

#include "base/mutex.hpp"
#include "os/kept_descriptor.hpp"
#include "os/thread.hpp"
#include "pool/channel/end_watch.hpp"
#include "pool/channel/pollers.hpp"
#include "pool/member/registry.hpp"

namespace pinyard::pool {

class Notifier final : public Pausable {
 public:
  Notifier(const Membership& membership, const Ring& ring, const ReceiverOptions& options)
      : membership_(membership), ring_(ring), end_(membership, ring, options) {}
  Notifier(const Notifier&) = delete;
  Notifier& operator=(const Notifier&) = delete;
  ~Notifier();

  Result<void> open();
  [[nodiscard]] int descriptor() const noexcept { return read_end_.get(); }

  // After each receive(): lowers the descriptor unless there is more to report.
  void update(bool received) noexcept;

  // For checkpoints.
  void stop() noexcept override;
  Result<void> start() override;

 private:
  void enlist() noexcept;
  [[nodiscard]] bool is_armed() const noexcept;
  [[nodiscard]] bool is_readable() const noexcept;
  [[nodiscard]] bool is_ready(Probe probe) noexcept PINYARD_REQUIRES(mutex_);
  bool settle(Probe probe) noexcept PINYARD_REQUIRES(mutex_);
  void run() noexcept;

  const Membership& membership_;
  const Ring& ring_;
  os::KeptDescriptor read_end_;
  os::KeptDescriptor write_end_;
  Poller* entry_ = nullptr;
  std::uint32_t bit_ = unlisted_pollers;
  os::ServiceThread thread_;

  Mutex mutex_;
  EndWatch end_ PINYARD_GUARDED_BY(mutex_);
  bool stopping_ PINYARD_GUARDED_BY(mutex_) = false;
};

}  // namespace pinyard::pool
