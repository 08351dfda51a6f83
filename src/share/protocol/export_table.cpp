#include "share/protocol/export_table.hpp"

#include <fcntl.h>

#include "os/identity.hpp"
#include "os/kernel_abi.hpp"
#include "os/mapping.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::share {

Result<ExportTable> ExportTable::create() noexcept {
  auto file = os::make_memfd("pinyard-exports", sizeof(Layout));
  PINYARD_TRY(file);
  auto mapping = os::Mapping::create({.size = sizeof(Layout), .fd = file->get()});
  PINYARD_TRY(mapping);
  // Ours stays the only writable mapping.
  constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL;
  if (::fcntl(file->get(), F_ADD_SEALS, seals) != 0) {
    return system_failure(errno, "cannot seal the table of exports");
  }
  ExportTable table{std::move(*file), std::move(*mapping)};
  for (auto& word : table.layout().probe) word = os::random_word();
  return table;
}

Result<ExportTable> ExportTable::attach(int file) noexcept {
  auto mapping = os::map_sealed(file, sizeof(Layout), PROT_READ);
  PINYARD_TRY(mapping);
  return ExportTable{{}, std::move(*mapping)};
}

void ExportTable::end(std::uint32_t slot) noexcept {
  layout().serials[slot].store(0);
  // Pairs with the fence after a read: a reader that saw the buffer's next use sees the export
  // ended.
  memory_fence(std::memory_order_release);
}

// The kernel's robust list takes the place of glibc's on this thread, which is ours.
void ExportTable::show_alive_during(const std::function<void()>& work) noexcept {
  std::atomic<std::uint32_t>& word = layout().owner_thread;
  robust_list entry{};
  const robust_list_head head{.list = {&entry},
                              .futex_offset = os::as_argument(&word) - os::as_argument(&entry)};
  entry.next = const_cast<robust_list*>(&head.list);
  if (os::raw_syscall(SYS_set_robust_list, os::as_argument(&head), sizeof head) == 0) {
    word.store(static_cast<std::uint32_t>(os::raw_syscall(SYS_gettid)));
  }
  work();
  word.store(0);
  os::raw_syscall(SYS_set_robust_list, 0, sizeof head);
}

}  // namespace pinyard::share
