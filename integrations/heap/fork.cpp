#include "fork.hpp"

#include <fcntl.h>
#include <pthread.h>

#include <csignal>
#include <cstdarg>
#include <cstring>

#include "heap.hpp"
#include "next.hpp"
#include "os/raw_syscall.hpp"
#include "process.hpp"
#include "report.hpp"

namespace pinyard::heap {
namespace {

// The blocks of one arena. The pages lie at their offsets in the arena, and their states follow.
struct Copy {
  Arena* arena;
  Run run;
  std::byte* pages;

  [[nodiscard]] std::size_t size() const noexcept { return arena->range_of(run).size(); }
  [[nodiscard]] std::uint8_t* states() const noexcept {
    return reinterpret_cast<std::uint8_t*>(pages + size());
  }
  [[nodiscard]] std::byte* at(Page page) const noexcept { return pages + page * os::page_size(); }
  void unmap() const noexcept { call_on(SYS_munmap, Range::of(pages, size() + run.pages)); }
};

// Each thread has its own, since several may fork at once.
struct Fork {
  sigset_t signals;
  std::size_t count;
  std::array<Copy, service::max_arenas> copies;
};
[[gnu::tls_model("initial-exec")]] constinit thread_local Fork this_fork{};

// SIZE_MAX if unknown.
std::size_t available_memory() noexcept {
  std::array<char, 256> text{};
  const long file =
      os::raw_syscall(SYS_openat, AT_FDCWD, os::as_argument("/proc/meminfo"), O_CLOEXEC);
  os::raw_syscall(SYS_read, file, os::as_argument(text.data()), text.size() - 1);
  os::raw_syscall(SYS_close, file);
  constexpr std::string_view field = "MemAvailable:";
  const char* found = std::strstr(text.data(), field.data());
  return found != nullptr ? std::strtoull(found + field.size(), nullptr, 10) * KiB : SIZE_MAX;
}

bool take_copy(Arena& arena) noexcept {
  const Run run = arena.ever_used();
  const std::size_t resident = arena.resident_bytes();
  if (run.pages == 0) return true;
  if (resident > 64 * MiB && resident > available_memory()) return false;
  const Copy copy{&arena, run, map_zeroes(arena.range_of(run).size() + run.pages)};
  if (copy.pages == nullptr) return false;
  std::memcpy(copy.states(), arena.states(), run.pages);
  bool copied = true;
  for_each_shared_run(copy.states(), run, [&](Run part, std::uint8_t state) {
    if ((state & (PageBit::wiped_on_fork | PageBit::left_on_fork)) != 0) return;
    copied = copied && arena.copy_data(part, copy.at(part.first));
  });
  if (!copied) return copy.unmap(), false;
  count(Way::snapshot, resident);
  this_fork.copies[this_fork.count++] = copy;
  return true;
}

void put_in_place(const Copy& copy) noexcept {
  for_each_shared_run(copy.states(), copy.run, [&](Run part, std::uint8_t state) {
    if ((state & PageBit::left_on_fork) != 0) return;
    const Range pages = copy.arena->range_of(part);
    if (call_on(SYS_mremap, Range::of(copy.at(part.first), pages.size()),
                static_cast<long>(pages.size()), MREMAP_MAYMOVE | MREMAP_FIXED,
                os::as_argument(pages.pointer())) < 0) {
      warn("a forked child cannot map its copy of the heap; raise vm.max_map_count");
      ::_exit(127);
    }
    apply_state(pages, state);
  });
  copy.unmap();
}

std::span<const Copy> copies() noexcept { return {this_fork.copies.data(), this_fork.count}; }

void finish_in_child(bool may_start_threads) noexcept {
  const ErrnoKept kept;
  for (const Copy& copy : copies()) put_in_place(copy);
  end_fork_in_child(may_start_threads);
  reset_counts();
  service::restart_in_child();
  if (may_start_threads) stop_service_with_this_thread();
  ::pthread_sigmask(SIG_SETMASK, &this_fork.signals, nullptr);
}

struct Start {
  int (*function)(void*);
  void* argument;
};

}  // namespace

void before_fork() noexcept {
  const ErrnoKept kept;
  sigset_t all;
  ::sigfillset(&all);  // a handler in the child would find no heap yet
  ::pthread_sigmask(SIG_SETMASK, &all, &this_fork.signals);
  begin_fork();
  make_block_private(&all);  // the child runs on this stack before any handler does
  this_fork.count = 0;
  for (Arena& arena : shared_arenas()) {
    // With no room for a copy, the kernel's copy-on-write is better than a fork that kills.
    if (!take_copy(arena) && !arena.make_private(arena.ever_used())) {
      warn("there is no memory for a forked child's copy of the heap");
    }
  }
}

void after_fork_in_parent() noexcept {
  const ErrnoKept kept;
  for (const Copy& copy : copies()) copy.unmap();
  end_fork_in_parent();
  ::pthread_sigmask(SIG_SETMASK, &this_fork.signals, nullptr);
}

void after_bare_fork_in_child() noexcept { finish_in_child(false); }

void install_fork_handlers() noexcept {
  static constinit std::atomic<bool> installed{false};
  if (installed.exchange(true)) return;
  next().register_atfork(
      before_fork, after_fork_in_parent, [] { finish_in_child(true); }, nullptr);
}

// What pthread_atfork() calls, also from constructors that run before ours.
PINYARD_INTERPOSE int __register_atfork(Next::Handler prepare, Next::Handler parent,
                                        Next::Handler child, void* library) noexcept {
  install_fork_handlers();
  return next().register_atfork(prepare, parent, child, library);
}

PINYARD_INTERPOSE int clone(int (*function)(void*), void* stack, int flags, void* argument,
                            ...) noexcept {
  va_list rest;
  va_start(rest, argument);
  void* const parent_id = va_arg(rest, void*);
  void* const storage = va_arg(rest, void*);
  void* const child_id = va_arg(rest, void*);
  va_end(rest);
  if ((flags & (CLONE_VM | CLONE_SETTLS)) != 0 || function == nullptr || stack == nullptr) {
    return next().clone(function, stack, flags, argument, parent_id, storage, child_id);
  }
  make_block_private(static_cast<char*>(stack) - 1);
  Start start{function, argument};
  const auto begin = [](void* given) {
    const Start& asked = *static_cast<Start*>(given);
    after_bare_fork_in_child();
    return asked.function(asked.argument);
  };
  return static_cast<int>(fork_with_snapshot(
      [&] { return next().clone(begin, stack, flags, &start, parent_id, storage, child_id); }));
}

// fork() walks the descriptors of all threads in the child, and those lie on their stacks.
PINYARD_INTERPOSE int pthread_attr_setstack(pthread_attr_t* attributes, void* stack,
                                            std::size_t size) noexcept {
  make_block_private(static_cast<char*>(stack) + size - 1);
  return next().pthread_attr_setstack(attributes, stack, size);
}

// By its version alone, so that a program which looks for it finds libc's, or nothing.
PINYARD_INTERPOSE pid_t pinyard_bare_fork() noexcept {
  return static_cast<pid_t>(fork_with_snapshot(next().bare_fork));
}
asm(".symver pinyard_bare_fork, _Fork@GLIBC_2.34");

}  // namespace pinyard::heap
