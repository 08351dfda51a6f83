// The one list of built-in components. Each comes from a function that returns an immortal()
// object, whose constructor does no work.
#include "backends/cuda/components.hpp"
#include "backends/mechanisms.hpp"
#include "component/registry.hpp"
#include "pool/alloc/heaps.hpp"
#include "pool/backing/backings.hpp"
#include "watch/watchers.hpp"

namespace pinyard::component {

std::vector<Component*> builtins() {
  return {
      // Watchers
      &watch::hooks_watcher(),
      &watch::userfault_watcher(),

      // Backings
      &pool::private_backing(),
      &pool::memfd_backing(),
      &pool::file_backing(),
      &pool::window_backing(),

      // Heaps
      &pool::heap_component(Heap::slab),
      &pool::heap_component(Heap::range),
      &pool::heap_component(Heap::bump),

      // Mechanisms
      &cuda::mechanism(),
      &backends::mapped_mechanism(),
      &backends::xpmem_mechanism(),
      &backends::cma_mechanism(),
      &backends::relay_mechanism(),

      // Device drivers
      &cuda::device_driver(),
  };
}

}  // namespace pinyard::component
