// All the borrowers of an endpoint.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/mutex.hpp"
#include "share/session.hpp"

namespace pinyard::share {

// A notice that revoke() waits for.
struct Recall {
  std::uint64_t session = 0;
  MechanismIndex mechanism = 0;
  component::Token token = 0;
  std::uint64_t notice = 0;  // 0 until it has been sent
};

class Sessions {
 public:
  // On the service thread. Sends `welcome` with the two tables, and takes the socket; or leaves it.
  Result<void> admit(EventLoop& loop, Socket& socket, Ledger& ledger, const Roster& roster,
                     const Packet& welcome, int export_table);
  // While the service thread is stopped.
  void close_all() noexcept;

  std::size_t count_lessees(component::ExportId id) noexcept;
  void notify(MechanismIndex mechanism, component::Token token) noexcept;

  void add_recalls(MechanismIndex mechanism, component::Token token, std::vector<Recall>& recalls);
  // Sends those that are unsent, and erases those that are acknowledged or whose borrower has gone.
  void advance(std::vector<Recall>& recalls) noexcept;

 private:
  void close(std::uint64_t number) noexcept;

  Mutex mutex_;  // no Session is destroyed under it
  std::map<std::uint64_t, std::unique_ptr<Session>> open_ PINYARD_GUARDED_BY(mutex_);
  std::uint64_t admitted_ = 0;  // the service thread's
};

}  // namespace pinyard::share
