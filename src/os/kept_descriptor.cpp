#include "os/kept_descriptor.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <map>

#include "base/mutex.hpp"
#include "os/fork_handlers.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::os {
namespace {

// An inode tells pipes and sockets apart, but all eventfds and epoll sets share one, and a file may
// be opened again. So these get a mark: as the signal for O_ASYNC, which they never use, one that
// libc keeps from applications.
constexpr long descriptor_mark = 33;

struct UnsharedList {
  Mutex mutex;  // held across fork()
  std::map<std::uint64_t, KeptDescriptor> descriptors PINYARD_GUARDED_BY(mutex);
  std::uint64_t last_key PINYARD_GUARDED_BY(mutex) = 0;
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

DescriptorRef::DescriptorRef(int number) noexcept
    : number_{number}, turn_{turn_of_number(number_)} {
  struct stat status {};
  if (number_ < 0 || ::fstat(number_, &status) != 0) return;
  device_ = status.st_dev;
  inode_ = status.st_ino;
  marked_ = !S_ISFIFO(status.st_mode) && !S_ISSOCK(status.st_mode) &&
            raw_syscall(SYS_fcntl, number_, F_SETSIG, descriptor_mark) == 0;
}

// A check that fails for another reason than EBADF proves nothing.
int DescriptorRef::get() const noexcept {
  if (number_ < 0 || turn_ != turn_of_number(number_)) return -1;
  struct stat status {};
  if (::fstat(number_, &status) != 0) return errno == EBADF ? -1 : number_;
  if (inode_ != 0 && (status.st_ino != inode_ || status.st_dev != device_)) return -1;
  const long mark = marked_ ? raw_syscall(SYS_fcntl, number_, F_GETSIG) : descriptor_mark;
  return mark == descriptor_mark || (mark < 0 && mark != -EBADF) ? number_ : -1;
}

void DescriptorRef::close() noexcept {
  const CancelDeferred deferred;
  if (const int number = get(); number >= 0) ::close(number);
  *this = {};
}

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
  made.key_ = ++list.last_key;
  static_cast<DescriptorRef&>(made) = list.descriptors[made.key_] = std::move(*opened);
  return made;
}

UnsharedDescriptor::~UnsharedDescriptor() {
  if (key_ == 0 || mark_.inherited()) return;
  UnsharedList& list = *unshared_lists;
  const Lock lock{list.mutex};
  list.descriptors.erase(key_);
}

}  // namespace pinyard::os
