#include "watch/libc_code.hpp"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>

#include "base/sanitizers.hpp"

namespace pinyard::watch {
namespace {

// Looks in libc itself: a preloaded library may offer the same names.
Range code_of(void* libc, const char* name) noexcept {
  void* start = libc == nullptr ? nullptr : dlsym(libc, name);
  Dl_info info;
  void* symbol = nullptr;
  if (start == nullptr || dladdr1(start, &info, &symbol, RTLD_DL_SYMENT) == 0) return {};
  if (symbol == nullptr) return {};
  const auto begin = reinterpret_cast<std::uintptr_t>(start);
  return {begin, begin + static_cast<const ElfW(Sym)*>(symbol)->st_size};
}

template <class Visitor>
void visit_objects_named(std::string_view name, Visitor visit) noexcept {
  auto filter = [&](const dl_phdr_info& object) {
    if (std::string_view(object.dlpi_name).find(name) != std::string_view::npos) visit(object);
  };
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* context) {
        (*static_cast<decltype(filter)*>(context))(*object);
        return 0;
      },
      &filter);
}

// dlclose() uses the loader's private munmap, which has no symbol. On x86-64 it is recognised by
// its whole body up to the return: mov $11,%eax; syscall; cmp $-4095,%rax; jae; ret.
Range loaders_munmap() noexcept {
  static constexpr std::array<unsigned char, 16> body{
      0xb8, 0x0b, 0, 0, 0, 0x0f, 0x05, 0x48, 0x3d, 0x01, 0xf0, 0xff, 0xff, 0x73, 0x01, 0xc3};
  Range found{};
  visit_objects_named(LD_SO, [&](const dl_phdr_info& loader) {
    for (const auto& segment : std::span(loader.dlpi_phdr, loader.dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || segment.p_flags != (PF_R | PF_X)) continue;
      const auto* text = reinterpret_cast<const void*>(loader.dlpi_addr + segment.p_vaddr);
      const auto begin =
          reinterpret_cast<std::uintptr_t>(memmem(text, segment.p_memsz, body.data(), body.size()));
      if (begin != 0) found = {begin, begin + body.size()};
    }
  });
  return found;
}

LibcFunctions find_libc_functions() noexcept {
  void* libc = dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD);  // never closed: it is never unloaded
  const LibcFunctions functions{{
      {code_of(libc, "mprotect"), SYS_mprotect},
      {code_of(libc, "syscall"), any_call},
      {code_of(libc, "mmap"), SYS_mmap},
      {code_of(libc, "munmap"), SYS_munmap},
      {code_of(libc, "mremap"), SYS_mremap},
      {code_of(libc, "madvise"), SYS_madvise},
      {code_of(libc, "posix_madvise"), SYS_madvise},
      {code_of(libc, "process_madvise"), SYS_process_madvise},
      {code_of(libc, "brk"), SYS_brk},
      {code_of(libc, "shmat"), SYS_shmat},
      {loaders_munmap(), SYS_munmap},
  }};
  dlerror();  // leave no message behind for the application's next call
  return functions;
}

bool sanitizer_is_loaded() noexcept {
  const bool found =
      std::ranges::any_of(std::array{"__asan_init", "__hwasan_init", "__msan_init", "__tsan_init"},
                          [](const char* name) { return dlsym(RTLD_DEFAULT, name) != nullptr; });
  dlerror();
  return found || under_sanitizer;
}

bool valgrind_is_loaded() noexcept {
  bool found = false;
  visit_objects_named("/vgpreload_core-", [&](const dl_phdr_info&) { found = true; });
  return found;
}

}  // namespace

const Survey& survey() {
  // Not a guarded static, since its guard would be one of our locks.
  static constinit std::atomic<const Survey*> taken{nullptr};
  const Survey* first = taken.load();
  if (first != nullptr) return *first;
  auto fresh = std::make_unique<Survey>(
      Survey{find_libc_functions(), sanitizer_is_loaded(), valgrind_is_loaded()});
  return taken.compare_exchange_strong(first, fresh.get()) ? *fresh.release() : *first;
}

void never_unload() noexcept {
  Dl_info self;
  if (dladdr(reinterpret_cast<void*>(&never_unload), &self) == 0) return;
  // This fails for the main program, which stays loaded anyway.
  if (dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr) dlerror();
}

}  // namespace pinyard::watch
