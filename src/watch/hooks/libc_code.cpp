#include "watch/hooks/libc_code.hpp"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <span>

#include "base/sanitizers.hpp"
#include "os/fork_exclusion.hpp"
#include "os/kernel_abi.hpp"
#include "watch/hooks/arch/arch.hpp"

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
void visit_objects(Visitor visit) noexcept {
  const os::ForkExclusion no_fork;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* context) {
        (*static_cast<Visitor*>(context))(*object);
        return 0;
      },
      &visit);
}

ObjectCode object_around(std::uintptr_t address) noexcept {
  ObjectCode found;
  visit_objects([&](const dl_phdr_info& object) {
    for (const auto& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
      const Range text = Range::of(object.dlpi_addr + segment.p_vaddr, segment.p_memsz);
      if (segment.p_type == PT_LOAD && text.contains(address)) {
        found = {text, arch::branch_protection(object)};
      }
    }
  });
  return found;
}

// dlclose() uses it. The loader is known by a function of its own, whatever its file's name.
LibcFunction loaders_munmap(void* libc) noexcept {
  const ObjectCode loader = object_around(code_of(libc, "__tls_get_addr").begin);
  return {.name = "the loader's munmap",
          .number = SYS_munmap,
          .code = arch::find_munmap(loader.text),
          .object = loader};
}

LibcFunctions find_libc_functions() noexcept {
  void* libc = dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD);  // never closed: it is never unloaded
  const ObjectCode object = object_around(code_of(libc, "mmap").begin);
  const auto function = [&](const char* name, long number) {
    return LibcFunction{name, number, code_of(libc, name), dlsym(RTLD_DEFAULT, name), object};
  };
  const LibcFunctions functions{
      function("mprotect", SYS_mprotect),
      function("syscall", arch::any_call),
      function("mmap", SYS_mmap),
      function("munmap", SYS_munmap),
      function("mremap", SYS_mremap),
      function("madvise", SYS_madvise),
      function("posix_madvise", SYS_madvise),
      function("process_madvise", SYS_process_madvise),
      function("brk", SYS_brk),
      function("shmat", SYS_shmat),
      loaders_munmap(libc),
  };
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
  visit_objects([&](const dl_phdr_info& object) {
    found = found || std::strstr(object.dlpi_name, "/vgpreload_core-") != nullptr;
  });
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

Range loaded_segment_around(std::uintptr_t address) noexcept { return object_around(address).text; }

void never_unload() noexcept {
  Dl_info self;
  if (dladdr(reinterpret_cast<void*>(&never_unload), &self) == 0) return;
  // This fails for the main program, which stays loaded anyway.
  if (dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) == nullptr) dlerror();
}

}  // namespace pinyard::watch
