#include "share/export_table.hpp"

#include <fcntl.h>

#include "os/identity.hpp"
#include "share/sealed.hpp"

namespace pinyard::share {
namespace {

bool make_robust(pthread_mutex_t& mutex) noexcept {
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  const bool made = ::pthread_mutex_init(&mutex, &attributes) == 0;
  ::pthread_mutexattr_destroy(&attributes);
  return made;
}

}  // namespace

Result<ExportTable> ExportTable::create() noexcept {
  os::Descriptor file{::memfd_create("pinyard-exports", MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  if (!file) return system_failure(errno, "cannot make the table of exports");
  PINYARD_TRY(os::resize_file(file.get(), sizeof(Layout)));
  auto mapping = os::Mapping::create({.size = sizeof(Layout), .fd = file.get()});
  PINYARD_TRY(mapping);
  // Ours stays the only writable mapping: the mutex holds pointers that libc follows.
  constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL;
  if (::fcntl(file.get(), F_ADD_SEALS, seals) != 0) {
    return system_failure(errno, "cannot seal the table of exports");
  }
  ExportTable table{std::move(file), std::move(*mapping)};
  table.robust_ = make_robust(table.layout().life);
  for (auto& word : table.layout().probe) word = os::random_word();
  return table;
}

Result<ExportTable> ExportTable::attach(int file) noexcept {
  auto mapping = map_sealed(file, sizeof(Layout), PROT_READ);
  PINYARD_TRY(mapping);
  return ExportTable{{}, std::move(*mapping)};
}

void ExportTable::end(std::uint32_t slot) noexcept {
  layout().serials[slot].store(0);
  // Pairs with the fence after a read: a reader that saw the buffer's next use sees the loan ended.
  memory_fence(std::memory_order_release);
}

void ExportTable::start_pulse() noexcept {
  if (robust_) ::pthread_mutex_lock(&layout().life);
}

void ExportTable::stop_pulse() noexcept {
  if (robust_) ::pthread_mutex_unlock(&layout().life);
}

}  // namespace pinyard::share
