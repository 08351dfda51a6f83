#include "share/owner/sessions.hpp"

#include <algorithm>

namespace pinyard::share {

Result<void> Sessions::admit(os::EventLoop& loop, os::Socket& socket, ExportRegistry& registry,
                             const MechanismList& mechanisms, Packet accept,
                             const os::DescriptorRef& export_table) {
  const auto file = LeaseTable::make_file();
  PINYARD_TRY(file);
  auto leases = LeaseTable::attach(file->get());
  PINYARD_TRY(leases);

  const std::uint64_t number = ++admitted_;
  auto made = std::make_unique<Session>(number, export_table, registry, mechanisms,
                                        std::move(*leases), [this, number] { hang_up(number); });
  Session& session = *made;
  PINYARD_TRY(session.start(loop, socket));
  {
    // Before the accept, so that revoke() sees the borrower's first lease.
    const Lock lock{mutex_};
    open_[number] = std::move(made);
  }
  accept.id.serial = number;
  auto sent =
      send_packet(session.socket(), accept, Deadline::now(), {export_table.get(), file->get()});
  if (!sent) hang_up(number);
  return sent;
}

// Only the service thread removes Sessions while it runs. Those that lived on after an earlier
// hang-up are asked again here.
void Sessions::hang_up(std::uint64_t number) noexcept {
  Session& session = [&]() -> Session& {
    const Lock lock{mutex_};
    return *open_.find(number)->second;
  }();
  session.stop_serving();
  const Lock lock{mutex_};
  session.close_socket();
  std::erase_if(open_, [](const auto& entry) { return entry.second->is_over(); });
}

void Sessions::close_all() noexcept {
  decltype(open_) closed;
  const Lock lock{mutex_};
  closed.swap(open_);
  if (!closed.empty()) closed_all_.store(true);
}

std::size_t Sessions::count_lease_holders(component::ExportId id) noexcept {
  const Lock lock{mutex_};
  return std::ranges::count_if(open_, [id](const auto& entry) {
    return entry.second->may_view(id) || entry.second->may_write(id);
  });
}

bool Sessions::may_be_written(component::ExportId id) noexcept {
  const Lock lock{mutex_};
  return std::ranges::any_of(open_,
                             [id](const auto& entry) { return entry.second->may_write(id); });
}

bool Sessions::may_be_viewed(component::ExportId id) noexcept {
  const Lock lock{mutex_};
  return closed_all_ ||
         std::ranges::any_of(open_, [id](const auto& entry) { return entry.second->may_view(id); });
}

void Sessions::notify(MechanismIndex mechanism, component::CacheKey key) noexcept {
  const Lock lock{mutex_};
  for (const auto& [number, session] : open_) session->notify(mechanism, key);
}

void Sessions::add_invalidations(MechanismIndex mechanism, component::CacheKey key,
                                 std::vector<Invalidation>& invalidations) {
  const Lock lock{mutex_};
  for (const auto& [number, session] : open_) {
    if (session->leases().subscribed(mechanism)) invalidations.push_back({number, mechanism, key});
  }
}

void Sessions::advance(std::vector<Invalidation>& invalidations) noexcept {
  const Lock lock{mutex_};
  std::size_t kept = 0;
  for (Invalidation recall : invalidations) {
    const auto found = open_.find(recall.session);
    if (found == open_.end() || !found->second->borrower_lives()) continue;
    Session& session = *found->second;
    if (recall.invalidation == 0)
      recall.invalidation = session.send_invalidation(recall.mechanism, recall.key);
    if (recall.invalidation == 0 || !session.leases().acknowledged(recall.invalidation))
      invalidations[kept++] = recall;
  }
  invalidations.resize(kept);
}

}  // namespace pinyard::share
