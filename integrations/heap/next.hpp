// The definitions that this library hides: libc's, or those of an allocator such as jemalloc.
#pragma once

#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

// Defines a function that the program gets in place of libc's.
#define PINYARD_INTERPOSE extern "C" [[gnu::visibility("default")]]

namespace pinyard::heap {

struct Next {
  using Handler = void (*)();

  // dlsym() may allocate while these are looked up, and does without if that fails.
  void* (*malloc)(std::size_t) = [](std::size_t) -> void* { return nullptr; };
  void* (*calloc)(std::size_t, std::size_t) = [](std::size_t, std::size_t) -> void* {
    return nullptr;
  };
  void (*free)(void*) = [](void*) {};
  void* (*realloc)(void*, std::size_t) = nullptr;
  void* (*memalign)(std::size_t, std::size_t) = nullptr;
  void* (*aligned_alloc)(std::size_t, std::size_t) = nullptr;
  int (*posix_memalign)(void**, std::size_t, std::size_t) = nullptr;
  void* (*valloc)(std::size_t) = nullptr;
  std::size_t (*malloc_usable_size)(void*) = nullptr;
  int (*malloc_trim)(std::size_t) = nullptr;

  void* (*mmap)(void*, std::size_t, int, int, int, off_t) = nullptr;
  int (*munmap)(void*, std::size_t) = nullptr;
  void* (*mremap)(void*, std::size_t, std::size_t, int, ...) = nullptr;
  int (*madvise)(void*, std::size_t, int) = nullptr;
  int (*mprotect)(void*, std::size_t, int) = nullptr;
  int (*mlockall)(int) = nullptr;
  int (*prlimit)(pid_t, int, const rlimit*, rlimit*) = nullptr;
  long (*syscall)(long, ...) = nullptr;

  int (*register_atfork)(Handler, Handler, Handler, void*) = nullptr;
  pid_t (*bare_fork)() = nullptr;  // since glibc 2.34
  int (*clone)(int (*)(void*), void*, int, void*, ...) = nullptr;
  int (*pthread_attr_setstack)(pthread_attr_t*, void*, std::size_t) = nullptr;

  bool resolved = false;
};

extern constinit Next next_functions;
[[gnu::cold]] void resolve_next() noexcept;

// The first call comes before the process has a second thread, since making one allocates.
inline const Next& next() noexcept {
  if (!next_functions.resolved) [[unlikely]] {
    resolve_next();
  }
  return next_functions;
}

// For one that may be missing: null then, and the program's dlerror() does not hear of it.
void* find_next(const char* name) noexcept;

// Whether the next `name` comes from the same library as the next malloc().
bool belongs_to_next_allocator(const char* name) noexcept;

// Our own calls leave the program's errno alone.
class ErrnoKept {
 public:
  ErrnoKept() noexcept = default;
  ErrnoKept(const ErrnoKept&) = delete;
  ErrnoKept& operator=(const ErrnoKept&) = delete;
  ~ErrnoKept() { errno = saved_; }

 private:
  int saved_ = errno;
};

}  // namespace pinyard::heap
