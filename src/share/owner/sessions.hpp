// All the borrowers of an endpoint.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "base/mutex.hpp"
#include "share/owner/session.hpp"

namespace pinyard::share {

// An invalidation that revoke() waits for.
struct Invalidation {
  std::uint64_t session = 0;
  MechanismIndex mechanism = 0;
  component::CacheKey key = 0;
  std::uint64_t invalidation = 0;  // 0 until it has been sent
};

class Sessions {
 public:
  // On the service thread. Sends `accept` with the two tables, and takes the socket; or leaves it.
  Result<void> admit(os::EventLoop& loop, os::Socket& socket, ExportRegistry& registry,
                     const MechanismList& mechanisms, Packet accept,
                     const os::DescriptorRef& export_table);
  // While the service thread is stopped.
  void close_all() noexcept;

  // These three are for an export that has ended.
  std::size_t count_lease_holders(component::ExportId id) noexcept;
  bool may_be_written(component::ExportId id) noexcept;
  // Also true once a restart from a checkpoint has closed sessions, whose Views may last.
  bool may_be_viewed(component::ExportId id) noexcept;

  void notify(MechanismIndex mechanism, component::CacheKey key) noexcept;

  void add_invalidations(MechanismIndex mechanism, component::CacheKey key,
                         std::vector<Invalidation>& invalidations);
  // Sends those that are unsent, and erases those that are acknowledged or whose borrower has gone.
  void advance(std::vector<Invalidation>& invalidations) noexcept;

 private:
  void hang_up(std::uint64_t number) noexcept;

  Mutex mutex_;  // taken after the event loop's, so a Session stops serving outside it
  std::map<std::uint64_t, std::unique_ptr<Session>> open_ PINYARD_GUARDED_BY(mutex_);
  std::atomic<bool> closed_all_{false};
  std::uint64_t admitted_ = 0;  // the service thread's
};

}  // namespace pinyard::share
