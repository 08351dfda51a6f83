// The allocations that this process has shared. Subscribers keep their memory alive while they
// cache them, and the driver does not say when one is freed. So each new export looks at a few old
// ones, and borrowers are told of those that have gone.
#pragma once

#include <map>
#include <vector>

#include "backends/cuda/allocation.hpp"
#include "base/mutex.hpp"
#include "component/mechanism.hpp"

namespace pinyard::cuda {

class Exported {
 public:
  static Exported& instance();
  static void announce_freed(std::uintptr_t base) noexcept;

  void subscribe(component::Subscribers& subscribers);
  void unsubscribe(component::Subscribers& subscribers) noexcept;

  // Watches the first segment. Returns the memory handle of a plain allocation, which is made once;
  // zeroes for others.
  Result<CUipcMemHandle> add(const Allocation& allocation);

 private:
  struct Known {
    std::uint64_t first_id = 0;
    CUipcMemHandle handle = {};
  };
  using Entry = std::map<std::uintptr_t, Known>::iterator;

  Entry drop(Entry entry) noexcept PINYARD_REQUIRES(mutex_);
  void drop_some_freed() noexcept PINYARD_REQUIRES(mutex_);

  Mutex mutex_;  // taken before any lock of an endpoint
  std::map<std::uintptr_t, Known> known_ PINYARD_GUARDED_BY(mutex_);
  std::uintptr_t next_to_check_ PINYARD_GUARDED_BY(mutex_) = 0;
  std::vector<component::Subscribers*> subscribers_ PINYARD_GUARDED_BY(mutex_);
};

}  // namespace pinyard::cuda
