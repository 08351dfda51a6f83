#include "share/peer/route.hpp"

#include <algorithm>

#include "copying/staging.hpp"

namespace pinyard::share {

Result<void> Route::open(const Handle& probe) {
  auto link = [&] {
    const os::StandardFdsReserved reserved;  // a driver opens its devices
    return mechanism_.connect(*this);
  }();
  PINYARD_TRY(link);
  link_ = std::move(*link);
  if (!probe.carried_by(index_)) return {};

  const Wire expected = connection_.exports().probe();
  if (probe.buffer().size() != expected.size()) {
    return Error::literal(Errc::corrupt, "the owner's probe has the wrong size");
  }
  std::vector<std::byte> seen(expected.size());
  PINYARD_TRY(copy(Direction::read, probe.exported(index_), 0, seen));
  link_->drop_idle();
  if (std::ranges::equal(seen, expected)) return {};
  return Error::literal(Errc::corrupt, "a trial read gave the wrong bytes");
}

Result<void> Route::copy(Direction direction, const component::RemoteBuffer& exported,
                         const component::List& list) {
  if (list.on_host || mechanism_.traits().any_local_memory) [[likely]] {
    return link_->copy_list(direction, exported, list);
  }
  return component::for_each_row(list, [&](const component::Row& row) {
    return copy(direction, exported, row.offset, row.local);
  });
}

Result<void> Route::copy_staged(Direction direction, const component::RemoteBuffer& exported,
                                std::size_t offset, Buffer local) {
  const bool reading = direction == Direction::read;
  const auto here = [&](std::size_t at, Buffer stage) {
    const Buffer part = *local.slice(at, stage.size());
    return reading ? pinyard::copy(part, stage) : pinyard::copy(stage, part);
  };
  const auto there = [&](std::size_t at, Buffer stage) -> Result<void> {
    if (!is_live(exported.id)) return connection_.why_ended();
    return reading ? link_->read(exported, offset + at, stage)
                   : link_->write(exported, offset + at, stage);
  };
  return reading ? copying::through_staging(local.size(), there, here)
                 : copying::through_staging(local.size(), here, there);
}

Result<component::SharedFile> Route::fetch(component::ExportId id, std::uint32_t index) {
  return connection_.call(
      {.type = PacketType::fetch, .mechanism = index_, .id = id, .value = index});
}

Result<component::SharedFile> Route::start_proxy() {
  return connection_.call({.type = PacketType::start_proxy, .mechanism = index_});
}

Result<void> Route::post(component::ExportId id, Wire message) {
  PINYARD_ASSERT(message.size() <= component::max_post_size);
  return connection_.send(
      {.type = PacketType::post, .mechanism = index_, .id = id, .data = message});
}

void Route::stop_proxy() noexcept {
  // If the socket is full, the Proxy ends with the connection.
  (void)send_packet(connection_.socket(), {.type = PacketType::stop_proxy, .mechanism = index_},
                    Deadline::now());
}

}  // namespace pinyard::share
