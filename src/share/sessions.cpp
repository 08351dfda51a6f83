#include "share/sessions.hpp"

#include <algorithm>

namespace pinyard::share {

Result<void> Sessions::admit(EventLoop& loop, Socket& socket, Ledger& ledger, const Roster& roster,
                             const Packet& welcome, int export_table) {
  const auto file = LeaseTable::make_file();
  PINYARD_TRY(file);
  auto leases = LeaseTable::attach(file->get(), PROT_READ);
  PINYARD_TRY(leases);

  const std::uint64_t number = ++admitted_;
  auto made = std::make_unique<Session>(ledger, roster, std::move(*leases),
                                        [this, number] { close(number); });
  Session& session = *made;
  PINYARD_TRY(session.start(loop, socket));
  {
    // Before the welcome, so that revoke() sees the borrower's first lease.
    const Lock lock{mutex_};
    open_[number] = std::move(made);
  }
  auto sent = send_packet(session.socket(), welcome, at_once(), {export_table, file->get()});
  if (!sent) close(number);
  return sent;
}

void Sessions::close(std::uint64_t number) noexcept {
  decltype(open_)::node_type closed;
  const Lock lock{mutex_};
  closed = open_.extract(number);
}

void Sessions::close_all() noexcept {
  decltype(open_) closed;
  const Lock lock{mutex_};
  closed.swap(open_);
}

std::size_t Sessions::count_lessees(component::ExportId id) noexcept {
  const Lock lock{mutex_};
  return std::ranges::count_if(
      open_, [id](const auto& entry) { return entry.second->leases().holds(id); });
}

void Sessions::notify(MechanismIndex mechanism, component::Token token) noexcept {
  const Lock lock{mutex_};
  for (const auto& [number, session] : open_) {
    if (session->leases().subscribed(mechanism)) session->send_notice(mechanism, token);
  }
}

void Sessions::add_recalls(MechanismIndex mechanism, component::Token token,
                           std::vector<Recall>& recalls) {
  const Lock lock{mutex_};
  for (const auto& [number, session] : open_) {
    if (session->leases().subscribed(mechanism)) recalls.push_back({number, mechanism, token});
  }
}

void Sessions::advance(std::vector<Recall>& recalls) noexcept {
  const Lock lock{mutex_};
  std::size_t kept = 0;
  for (Recall recall : recalls) {
    const auto found = open_.find(recall.session);
    if (found == open_.end()) continue;
    Session& session = *found->second;
    if (recall.notice == 0) recall.notice = session.send_notice(recall.mechanism, recall.token);
    if (recall.notice == 0 || !session.leases().acknowledged(recall.notice))
      recalls[kept++] = recall;
  }
  recalls.resize(kept);
}

}  // namespace pinyard::share
