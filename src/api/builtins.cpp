// The one list of built-in components. Each comes from a function that returns a reference to a
// static Immortal, whose constructor does no work.
#include "component/registry.hpp"

namespace pinyard::component {

std::vector<Component*> builtins() {
  return {
      // Watchers

      // Backings

      // Heaps

      // Mechanisms

      // Device drivers
  };
}

}  // namespace pinyard::component
