// What an Endpoint, its Exports and its Peers keep alive together.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>

#include "checkpoints/checkpoint.hpp"
#include "share/owner/export_registry.hpp"
#include "share/owner/mechanism_list.hpp"
#include "share/owner/sessions.hpp"
#include "share/owner/socket_file.hpp"
#include "share/protocol/address.hpp"

namespace pinyard::detail {

class EndpointState final : checkpoints::Participant {
 public:
  struct Release {
    void operator()(EndpointState* state) const noexcept;
  };
  using Reference = std::unique_ptr<EndpointState, Release>;

  static Result<Reference> create(const EndpointOptions& options);
  Reference reference() noexcept;

  bool inherited() const noexcept { return mark_.inherited(); }
  Result<void> check_usable() const noexcept;
  Wire address() const noexcept { return *address_.load(); }

  // Offers the buffer to each mechanism and begins the export. ExportRegistry::remove() undoes it.
  Result<void> lend(share::ExportRecord& record, const ShareOptions& options);

  os::EventLoop& loop() noexcept { return loop_; }
  share::ExportTable& table() noexcept { return table_; }
  share::ExportRegistry& registry() noexcept { return registry_; }
  share::Sessions& sessions() noexcept { return sessions_; }
  const share::MechanismList& mechanisms() const noexcept { return mechanisms_; }

 private:
  EndpointState(share::ExportTable table, const EndpointOptions& options);
  ~EndpointState();

  Result<void> open(std::string_view mechanisms);
  Result<void> collect_offers(share::ExportRecord& record, const ShareOptions& options,
                              share::HandleWriter& handle);
  Result<void> offer_probe();
  Result<void> listen();
  Result<void> admit(os::Socket& socket, const os::Listener::Request& request,
                     const share::Address& address);
  Result<void> start_serving();
  Result<void> restart();

  Result<void> freeze() override;
  void thaw() noexcept override { frozen_.store(false); }
  void suspend() noexcept override { loop_.stop(); }
  Result<void> resume(bool restarted) override;

  const os::ForkMark mark_;
  std::atomic<std::size_t> references_{1};
  std::atomic<bool> frozen_{false};
  const std::uint64_t id_;
  std::string path_;
  const bool any_user_;

  share::ExportTable table_;
  share::ExportRegistry registry_{table_};
  os::EventLoop loop_;
  share::Sessions sessions_;
  share::MechanismList mechanisms_;
  share::ExportRecord probe_;
  std::optional<share::SocketFile> socket_file_;
  std::optional<os::Listener> listener_;
  std::list<std::vector<std::byte>> addresses_;  // one for each restart; callers may hold any
  std::atomic<const std::vector<std::byte>*> address_{nullptr};
  checkpoints::Enrolment enrolment_;
};

}  // namespace pinyard::detail
