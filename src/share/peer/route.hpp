// One mechanism on one connection.
#pragma once

#include <memory>

#include "share/peer/connection.hpp"

namespace pinyard::share {

using component::Direction;

class Route final : component::Remote {
 public:
  Route(Connection& connection, component::Mechanism& mechanism, MechanismIndex index,
        bool this_process) noexcept
      : connection_{connection},
        mechanism_{mechanism},
        index_{index},
        this_process_{this_process} {}
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;

  // Makes the Link, and proves it with a read where it carries host memory.
  Result<void> open(const Handle& probe);

  const component::Mechanism& mechanism() const noexcept { return mechanism_; }
  MechanismIndex index() const noexcept { return index_; }  // in the owner's list
  component::Link& link() const noexcept { return *link_; }

  Result<void> copy(Direction direction, const component::RemoteBuffer& exported,
                    std::size_t offset, Buffer local) {
    if (local.memory() != Memory::host && !mechanism_.traits().any_local_memory) [[unlikely]] {
      return copy_staged(direction, exported, offset, local);
    }
    return direction == Direction::read ? link_->read(exported, offset, local)
                                        : link_->write(exported, offset, local);
  }
  Result<void> copy(Direction direction, const component::RemoteBuffer& exported,
                    const component::List& list);

 private:
  Result<void> copy_staged(Direction direction, const component::RemoteBuffer& exported,
                           std::size_t offset, Buffer local);

  pid_t pid() const noexcept override { return connection_.pid(); }
  bool is_this_process() const noexcept override { return this_process_; }
  bool alive() const noexcept override { return connection_.alive(); }
  bool is_live(component::ExportId id) const noexcept override { return connection_.is_live(id); }
  Deadline deadline() const noexcept override { return connection_.deadline(); }
  Deadline stream_deadline() const noexcept override {
    return connection_.timeout().given ? deadline() : Deadline::never();
  }
  component::WriteFence fence(component::ExportId id) const noexcept override {
    return connection_.exports().fence(id);
  }
  Result<component::SharedFile> fetch(component::ExportId id, std::uint32_t index) override;
  Result<component::SharedFile> start_proxy() override;
  Result<void> post(component::ExportId id, Wire message) override;
  void stop_proxy() noexcept override;

  Connection& connection_;
  component::Mechanism& mechanism_;
  const MechanismIndex index_;
  const bool this_process_;
  std::unique_ptr<component::Link> link_;
};

}  // namespace pinyard::share
