#include "next.hpp"

#include <dlfcn.h>

#include "os/mapping.hpp"

namespace pinyard::heap {
namespace {

template <class Function>
void resolve(Function*& function, const char* name) noexcept {
  function = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

constinit Next next_functions;

void resolve_next() noexcept {
  const ErrnoKept kept;
  Next& all = next_functions;
  all.resolved = true;
  // These come first, since an allocator that starts within dlsym() calls them.
  resolve(all.mmap, "mmap");
  resolve(all.munmap, "munmap");
  resolve(all.mremap, "mremap");
  resolve(all.madvise, "madvise");
  resolve(all.mprotect, "mprotect");
  resolve(all.mlockall, "mlockall");
  resolve(all.prlimit, "prlimit");
  resolve(all.syscall, "syscall");
  resolve(all.register_atfork, "__register_atfork");
  resolve(all.clone, "clone");
  resolve(all.free, "free");
  resolve(all.realloc, "realloc");
  resolve(all.memalign, "memalign");
  resolve(all.aligned_alloc, "aligned_alloc");
  resolve(all.posix_memalign, "posix_memalign");
  resolve(all.valloc, "valloc");
  resolve(all.malloc_usable_size, "malloc_usable_size");
  resolve(all.malloc_trim, "malloc_trim");
  resolve(all.pthread_attr_setstack, "pthread_attr_setstack");
  resolve(all.malloc, "malloc");
  resolve(all.calloc, "calloc");
  all.bare_fork = reinterpret_cast<pid_t (*)()>(find_next("_Fork"));
}

void* find_next(const char* name) noexcept {
  const ErrnoKept kept;
  void* const found = ::dlsym(RTLD_NEXT, name);
  if (found == nullptr) ::dlerror();
  return found;
}

bool belongs_to_next_allocator(const char* name) noexcept {
  Dl_info allocator{};
  Dl_info other{};
  return ::dladdr(reinterpret_cast<void*>(next().malloc), &allocator) != 0 &&
         ::dladdr(find_next(name), &other) != 0 && allocator.dli_fbase == other.dli_fbase;
}

}  // namespace pinyard::heap

// os::page_size() is all that this library uses of pinyard's compiled code.
std::size_t pinyard::os::ask_page_size() noexcept {
  return static_cast<std::size_t>(::getpagesize());
}
