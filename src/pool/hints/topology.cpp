#include "pool/hints/topology.hpp"

#include "base/failure.hpp"

#if defined(PINYARD_HAS_HWLOC)

#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <vector>

#include "base/lifetime.hpp"
#include "base/text.hpp"
#include "os/library.hpp"

namespace pinyard::pool {
namespace {

struct Hwloc {
  decltype(&hwloc_topology_init) init;
  decltype(&hwloc_topology_set_io_types_filter) filter_devices;
  decltype(&hwloc_topology_load) load;
  decltype(&hwloc_topology_destroy) destroy;
  decltype(&hwloc_get_obj_by_depth) object;
  decltype(&hwloc_bitmap_isset) has_bit;
  decltype(&hwloc_bitmap_intersects) intersects;
  decltype(&hwloc_memattr_get_value) attribute;
  hwloc_topology_t topology;
};

Result<Hwloc> open_hwloc() {
  auto library = os::Library::open("libhwloc.so.15");
  if (!library)
    return with_context(library.error(), "near and high_bandwidth need hwloc 2.3 or later");
  Hwloc hwloc{};
  PINYARD_TRY(library->bind(hwloc.init, "hwloc_topology_init"));
  PINYARD_TRY(library->bind(hwloc.filter_devices, "hwloc_topology_set_io_types_filter"));
  PINYARD_TRY(library->bind(hwloc.load, "hwloc_topology_load"));
  PINYARD_TRY(library->bind(hwloc.destroy, "hwloc_topology_destroy"));
  PINYARD_TRY(library->bind(hwloc.object, "hwloc_get_obj_by_depth"));
  PINYARD_TRY(library->bind(hwloc.has_bit, "hwloc_bitmap_isset"));
  PINYARD_TRY(library->bind(hwloc.intersects, "hwloc_bitmap_intersects"));
  PINYARD_TRY(library->bind(hwloc.attribute, "hwloc_memattr_get_value"));
  return hwloc;
}

std::vector<hwloc_obj_t> objects_at(const Hwloc& hwloc, int depth) {
  std::vector<hwloc_obj_t> objects;
  for (hwloc_obj_t at = hwloc.object(hwloc.topology, depth, 0); at; at = at->next_cousin) {
    objects.push_back(at);
  }
  return objects;
}

// Devices have no CPUs of their own.
hwloc_cpuset_t cpus_around(hwloc_obj_t device) noexcept {
  while (device->cpuset == nullptr) device = device->parent;
  return device->cpuset;
}

Result<hwloc_cpuset_t> cpus_near_device(const Hwloc& hwloc, std::string_view name) {
  const std::string wanted = canonical_word(name);
  for (hwloc_obj_t device : objects_at(hwloc, HWLOC_TYPE_DEPTH_PCI_DEVICE)) {
    const auto& pci = device->attr->pcidev;
    char address[32];
    std::snprintf(address, sizeof address, "%04x:%02x:%02x.%x", pci.domain, pci.bus, pci.dev,
                  pci.func);
    if (wanted == address || "0000:" + wanted == address) return cpus_around(device);
  }
  std::vector<std::string_view> names;
  for (hwloc_obj_t device : objects_at(hwloc, HWLOC_TYPE_DEPTH_OS_DEVICE)) {
    if (device->name == nullptr) continue;
    if (wanted == canonical_word(device->name)) return cpus_around(device);
    names.emplace_back(device->name);
  }
  return fail(Errc::invalid, "the hint near: hwloc knows no device ", Quoted{name},
              "; give a PCI address", names.empty() ? "" : ", or ", list_of(names));
}

hwloc_cpuset_t cpus_near_caller(const Hwloc& hwloc) {
  const auto cpu = static_cast<unsigned>(::sched_getcpu());
  for (hwloc_obj_t node : objects_at(hwloc, HWLOC_TYPE_DEPTH_NUMANODE)) {
    if (hwloc.has_bit(node->cpuset, cpu) != 0) return node->cpuset;
  }
  return hwloc.object(hwloc.topology, 0, 0)->cpuset;
}

// A node that is labelled so, or else one whose stated bandwidth beats another's.
Result<int> fastest_node(const Hwloc& hwloc, const std::vector<hwloc_obj_t>& nodes) {
  hwloc_obj_t fastest = nullptr;
  hwloc_uint64_t highest = 0;
  hwloc_uint64_t lowest = UINT64_MAX;
  for (hwloc_obj_t node : nodes) {
    const std::string_view label = node->subtype != nullptr ? node->subtype : "";
    if (label == "HBM" || label == "MCDRAM") return static_cast<int>(node->os_index);
    hwloc_location from{HWLOC_LOCATION_TYPE_CPUSET, {node->cpuset}};
    hwloc_uint64_t bandwidth = 0;
    if (hwloc.attribute(hwloc.topology, HWLOC_MEMATTR_ID_BANDWIDTH, node, &from, 0, &bandwidth) !=
        0)
      continue;
    if (bandwidth > highest) fastest = node;
    highest = std::max(highest, bandwidth);
    lowest = std::min(lowest, bandwidth);
  }
  if (highest > lowest) return static_cast<int>(fastest->os_index);
  return Error::literal(Errc::unsupported, "hwloc finds no high-bandwidth memory there");
}

}  // namespace

Result<int> choose_node(const Placement& placement) {
  const os::ForeignCall call;
  auto opened = open_hwloc();
  PINYARD_TRY(opened);
  Hwloc& hwloc = *opened;
  if (hwloc.init(&hwloc.topology) != 0) return system_failure(errno, "hwloc cannot start");
  const AtScopeEnd destroy{[&hwloc] { hwloc.destroy(hwloc.topology); }};
  if (!placement.near.empty()) hwloc.filter_devices(hwloc.topology, HWLOC_TYPE_FILTER_KEEP_ALL);
  if (hwloc.load(hwloc.topology) != 0)
    return system_failure(errno, "hwloc cannot read the machine");

  auto cpus =
      placement.near.empty() ? cpus_near_caller(hwloc) : cpus_near_device(hwloc, placement.near);
  PINYARD_TRY(cpus);
  std::vector<hwloc_obj_t> nodes = objects_at(hwloc, HWLOC_TYPE_DEPTH_NUMANODE);
  const std::size_t all = nodes.size();
  std::erase_if(nodes,
                [&](hwloc_obj_t node) { return hwloc.intersects(node->cpuset, *cpus) == 0; });
  if (placement.high_bandwidth) return fastest_node(hwloc, nodes);
  if (nodes.empty()) return fail(Errc::unsupported, "no memory is near ", Quoted{placement.near});
  // The firmware places the device nowhere in particular, so every node is as near as any other.
  if (nodes.size() == all) return -1;
  return static_cast<int>(nodes.front()->os_index);
}

}  // namespace pinyard::pool

#else

namespace pinyard::pool {

Result<int> choose_node(const Placement&) {
  return Error::literal(
      Errc::unsupported,
      "near and high_bandwidth need a pinyard that was built with hwloc's headers");
}

}  // namespace pinyard::pool

#endif
