// pinyard::copy: picks the way between any two kinds of memory.
#include "base/copy.hpp"

#include <cstring>

#include "component/device.hpp"
#include "copying/staging.hpp"
#include "copying/stream.hpp"
#include "settings/share.hpp"

namespace pinyard::copying {
namespace {

using namespace component;

void copy_by_cpu(Buffer to, Buffer from) noexcept {
  void* const target = Range::of(to).pointer();
  const void* const source = Range::of(from).pointer();
  if (to.memory() == Memory::host && from.memory() == Memory::host) {
    if (from.size() < shortest_streamed || from.size() < settings::copy_stream_from.get() ||
        Range::of(to).overlaps(Range::of(from))) {
      std::memmove(target, source, from.size());
    } else {
      stream(static_cast<std::byte*>(target), static_cast<const std::byte*>(source), from.size());
    }
  } else if (from.memory() == Memory::host) {
    copy_to_window(to.address(), source, from.size());
  } else if (to.memory() == Memory::host) {
    copy_from_window(target, from.address(), from.size());
  } else {
    copy_between_windows(to.address(), from.address(), from.size());
  }
}

Result<void> copy_in_stages(Buffer to, Buffer from) {
  return through_staging(
      from.size(),
      [&](std::size_t at, Buffer stage) { return copy(stage, *from.slice(at, stage.size())); },
      [&](std::size_t at, Buffer stage) { return copy(*to.slice(at, stage.size()), stage); },
      to.address() > from.address());
}

Result<void> copy_by_driver(Buffer to, Buffer from) {
  auto driver = driver_for(is_device(to.memory()) ? to.memory() : from.memory());
  PINYARD_TRY(driver);
  const auto reachable = [&](Buffer side) {
    return side.memory() == Memory::host || (*driver)->serves(side.memory());
  };
  if (!reachable(to) || !reachable(from)) return copy_in_stages(to, from);
  if (!Range::of(to).overlaps(Range::of(from))) return (*driver)->copy(to, from);
  return copy_in_stages(to, from);
}

}  // namespace
}  // namespace pinyard::copying

namespace pinyard {

Result<void> copy(Buffer to, Buffer from) {
  if (to.read_only()) return Error::literal(Errc::denied, "the target of a copy is read-only");
  if (to.size() < from.size()) {
    return fail(Errc::invalid, "cannot copy ", from.size(), " bytes into a buffer of ", to.size());
  }
  if (from.size() == 0) return {};
  PINYARD_TRY(checked_range(to));
  PINYARD_TRY(checked_range(from));
  to = *to.slice(0, from.size());

  if (component::is_device(to.memory()) || component::is_device(from.memory())) {
    return guarded([&] { return copying::copy_by_driver(to, from); });
  }
  copying::copy_by_cpu(to, from);
  return {};
}

}  // namespace pinyard
