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
                     const MechanismList& mechanisms, const Packet& accept, int export_table);
  // While the service thread is stopped.
  void close_all() noexcept;

  std::size_t count_lease_holders(component::ExportId id) noexcept;
  // Also true once a restart from a checkpoint has closed sessions, whose Views may last.
  bool may_be_leased(component::ExportId id) noexcept {
    return closed_all_ || count_lease_holders(id) != 0;
  }
  void notify(MechanismIndex mechanism, component::CacheKey key) noexcept;

  void add_invalidations(MechanismIndex mechanism, component::CacheKey key,
                         std::vector<Invalidation>& invalidations);
  // Sends those that are unsent, and erases those that are acknowledged or whose borrower has gone.
  void advance(std::vector<Invalidation>& invalidations) noexcept;

 private:
  void close(std::uint64_t number) noexcept;

  Mutex mutex_;  // no Session is destroyed under it
  std::map<std::uint64_t, std::unique_ptr<Session>> open_ PINYARD_GUARDED_BY(mutex_);
  std::atomic<bool> closed_all_{false};
  std::uint64_t admitted_ = 0;  // the service thread's
};

}  // namespace pinyard::share
