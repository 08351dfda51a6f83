// What an Export keeps.
#pragma once

#include <optional>

#include "share/owner/endpoint_state.hpp"

namespace pinyard::detail {

class ExportState {
 public:
  static Result<std::unique_ptr<ExportState>> create(EndpointState& endpoint, Buffer buffer,
                                                     Access access, const ShareOptions& options);
  static Result<std::unique_ptr<ExportState>> create_for_all(EndpointState& endpoint,
                                                             Access access);
  explicit ExportState(EndpointState& endpoint) noexcept : endpoint_{endpoint.reference()} {}
  ExportState(const ExportState&) = delete;
  ExportState& operator=(const ExportState&) = delete;
  ~ExportState();

  bool inherited() const noexcept { return endpoint_->inherited(); }
  Wire handle() const noexcept { return record_.handle; }
  Result<void> revoke(Deadline deadline);
  // For a process that is about to end: peers see the loan stale, but none is awaited.
  void end_without_locks() const noexcept { endpoint_->table().end(record_.id.slot); }

 private:
  static Result<std::unique_ptr<ExportState>> start(EndpointState& endpoint, Buffer buffer,
                                                    Access access, const ShareOptions& options);
  Result<void> await_leases(Deadline deadline);
  Result<void> await_invalidations(Deadline deadline);

  const EndpointState::Reference endpoint_;
  share::ExportRecord record_;
  std::optional<std::vector<share::Invalidation>> invalidations_;  // once the last lease has ended
};

}  // namespace pinyard::detail
