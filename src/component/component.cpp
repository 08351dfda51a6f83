#include "component/component.hpp"

#include "os/standard_fds.hpp"

namespace pinyard::component {

std::string_view kind_name(Kind kind) noexcept {
  switch (kind) {
    case Kind::watcher: return "watcher";
    case Kind::backing: return "backing";
    case Kind::heap: return "heap";
    case Kind::mechanism: return "mechanism";
    case Kind::device: return "device";
  }
  return "unknown";
}

bool Component::is_open() noexcept {
  const Users* users = users_.existing();
  return users != nullptr && users->count.load() > 0;
}

Result<void> Component::add_user() {
  Users& users = *users_;
  const Lock lock{users.mutex};
  if (users.count.load() == 0) {
    const os::StandardFdsReserved reserved;  // a driver opens its devices
    PINYARD_TRY(query());
    PINYARD_TRY(open());
  }
  ++users.count;
  return {};
}

void Component::remove_user() noexcept {
  const CancelDeferred deferred;
  Users& users = *users_.existing();
  const Lock lock{users.mutex};
  if (--users.count == 0) close();
}

}  // namespace pinyard::component
