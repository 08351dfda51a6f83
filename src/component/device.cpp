#include "component/device.hpp"

#include <array>
#include <atomic>
#include <vector>

#include "base/mutex.hpp"
#include "component/registry.hpp"
#include "os/fork.hpp"
#include "settings/setting.hpp"

namespace pinyard::component {
namespace {

constexpr std::size_t memory_kinds = static_cast<std::size_t>(Memory::cuda_managed) + 1;

struct Drivers {
  const std::vector<DeviceDriver*> known = all<DeviceDriver>();
  std::array<std::atomic<DeviceDriver*>, memory_kinds> chosen{};
  Mutex mutex;
  // Open for the rest of the process: vendors' drivers cannot be stopped.
  std::array<Use<DeviceDriver>, memory_kinds> uses PINYARD_GUARDED_BY(mutex);
};

constinit os::PerProcess<Drivers> device_drivers;

[[gnu::cold]] Result<DeviceDriver*> open_driver(Drivers& drivers, Memory memory) {
  PINYARD_TRY(settings::check());
  const auto kind = static_cast<std::size_t>(memory);
  Error refusal = fail(Errc::unsupported, "no device driver serves ", to_string(memory), " memory");
  for (DeviceDriver* driver : drivers.known) {
    if (!driver->serves(memory)) continue;
    auto use = Use<DeviceDriver>::open(*driver);
    if (!use) {
      refusal = std::move(use).error();
      continue;
    }
    const Lock lock{drivers.mutex};
    drivers.uses[kind] = *std::move(use);
    drivers.chosen[kind].store(driver, std::memory_order_release);
    return driver;
  }
  return refusal;
}

}  // namespace

Result<DeviceDriver*> driver_for(Memory memory) {
  const auto kind = static_cast<std::size_t>(memory);
  if (kind >= memory_kinds) return fail(Errc::invalid, kind, " is not a kind of memory");
  return guarded([&]() -> Result<DeviceDriver*> {
    Drivers& drivers = *device_drivers;
    // Pairs with the release in open_driver(): the driver is open.
    DeviceDriver* driver = drivers.chosen[kind].load(std::memory_order_acquire);
    if (driver != nullptr) return driver;
    return open_driver(drivers, memory);
  });
}

}  // namespace pinyard::component

namespace pinyard {

Result<Buffer> Buffer::classify(void* address, std::size_t size) {
  const Buffer host{address, size};
  const auto range = checked_range(host);
  if (!range) return range.error();
  return guarded([&]() -> Result<Buffer> {
    for (component::DeviceDriver* driver : component::device_drivers->known) {
      auto found = driver->classify(*range);
      PINYARD_TRY(found);
      if (found->has_value()) return **found;
    }
    return host;
  });
}

}  // namespace pinyard
