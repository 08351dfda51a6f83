// pinyard::copy: picks the way between any two kinds of memory.
#include "base/copy.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

#include "component/device.hpp"

namespace pinyard::copying {
namespace {

using namespace component;

constexpr std::size_t staging_size = 1 * MiB;

void copy_by_cpu(Buffer to, Buffer from) noexcept {
  void* const target = Range::of(to).pointer();
  const void* const source = Range::of(from).pointer();
  if (to.memory() == Memory::host && from.memory() == Memory::host) {
    std::memmove(target, source, from.size());
  } else if (from.memory() == Memory::host) {
    copy_to_window(to.address(), source, from.size());
  } else if (to.memory() == Memory::host) {
    copy_from_window(target, from.address(), from.size());
  } else {
    copy_between_windows(to.address(), from.address(), from.size());
  }
}

// Through host memory, in the order that lets the two overlap.
Result<void> copy_in_stages(Buffer to, Buffer from) {
  const std::size_t size = from.size();
  const auto staging = std::make_unique_for_overwrite<std::byte[]>(std::min(size, staging_size));
  for (std::size_t done = 0; done < size; done += staging_size) {
    const Buffer stage{staging.get(), std::min(size - done, staging_size)};
    const std::size_t offset = to.address() > from.address() ? size - done - stage.size() : done;
    PINYARD_TRY(copy(stage, *from.slice(offset, stage.size())));
    PINYARD_TRY(copy(*to.slice(offset, stage.size()), stage));
  }
  return {};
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
