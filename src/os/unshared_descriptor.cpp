#include "os/unshared_descriptor.hpp"

#include <vector>

#include "base/mutex.hpp"
#include "os/fork_handlers.hpp"

namespace pinyard::os {
namespace {

struct UnsharedList {
  Mutex mutex;  // held across fork()
  std::vector<Descriptor> descriptors PINYARD_GUARDED_BY(mutex);
};

constinit PerProcess<UnsharedList> unshared_lists;
constinit thread_local UnsharedList* list_in_fork = nullptr;

void lock_unshared_list() noexcept PINYARD_UNCHECKED_LOCKING {
  if (list_in_fork != nullptr) return;
  // Made here if need be: another thread may be just about to.
  list_in_fork =
      guarded([]() -> Result<UnsharedList*> { return &*unshared_lists; }).value_or(nullptr);
  if (list_in_fork != nullptr) list_in_fork->mutex.lock();
}

void unlock_unshared_list() noexcept PINYARD_UNCHECKED_LOCKING {
  if (list_in_fork != nullptr) std::exchange(list_in_fork, nullptr)->mutex.unlock();
}

void close_unshared_list() noexcept PINYARD_UNCHECKED_LOCKING {
  if (list_in_fork != nullptr) list_in_fork->descriptors.clear();
  unlock_unshared_list();
}

}  // namespace

Result<UnsharedDescriptor> UnsharedDescriptor::open(
    const std::function<Result<Descriptor>()>& opener) {
  static constexpr ForkHandlers handlers{lock_unshared_list, unlock_unshared_list,
                                         close_unshared_list};
  set_fork_handlers(ForkStep::unshared_descriptors, handlers);

  UnsharedDescriptor made;
  UnsharedList& list = *unshared_lists;
  const Lock lock{list.mutex};
  auto opened = opener();
  PINYARD_TRY(opened);
  made.fd_ = list.descriptors.emplace_back(std::move(*opened)).get();
  return made;
}

UnsharedDescriptor::~UnsharedDescriptor() {
  if (fd_ < 0 || mark_.inherited()) return;
  UnsharedList& list = *unshared_lists;
  const Lock lock{list.mutex};
  std::erase_if(list.descriptors, [this](const Descriptor& open) { return open.get() == fd_; });
  if (list.descriptors.empty()) list.descriptors.shrink_to_fit();
}

}  // namespace pinyard::os
