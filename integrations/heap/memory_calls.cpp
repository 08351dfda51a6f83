// The calls whose effect on shared pages differs from that on private ones, and syscall().
//
// UCX, Open MPI and libfabric patch the functions that dlsym() finds under these names. They must
// find libc's, or they would miss its own calls and keep stale registrations, and their patch would
// cut ours out. So these have libc's symbol version and no default one: a linked call binds to
// that, and dlsym() passes over it. A patched libc may then come back here through syscall(), so
// each does no harm if it runs twice.
#include <cstdarg>

#include "fork.hpp"
#include "heap.hpp"
#include "next.hpp"
#include "os/kernel_abi.hpp"
#include "os/raw_syscall.hpp"
#include "transfer.hpp"

namespace pinyard::heap {
namespace {

// Calls visit(arena, run) where the range meets one. The kernel refuses one that starts within a
// page, or wraps.
template <class Visit>
void for_each_overlap(const void* address, std::size_t size, Visit visit) noexcept {
  const Range range = Range::of(address, size);
  for (Arena& arena : shared_arenas()) {
    if (!arena.range().overlaps(range) || range.begin % os::page_size() != 0 ||
        range.end > UINTPTR_MAX - os::page_size()) {
      continue;
    }
    const ErrnoKept kept;
    visit(arena, arena.run_of(range));
  }
}

void change_states(const void* address, std::size_t size, std::uint8_t cleared,
                   std::uint8_t set) noexcept {
  for_each_overlap(address, size,
                   [&](Arena& arena, Run run) { arena.change_states(run, cleared, set); });
}

void make_anonymous(const void* address, std::size_t size) noexcept {
  for_each_overlap(address, size, [](Arena& arena, Run run) { arena.make_anonymous(run); });
}

// Calls visit(arena, run) for the shared pages of a range, and other(range) for all between them.
// Free pages count too: libibverbs gives its advice when a registration ends, perhaps after free().
template <class Visit, class Other>
long split_range(const void* address, std::size_t size, Visit visit, Other other) noexcept {
  Range rest = Range::of(address, size);
  long result = 0;
  for_each_overlap(address, size, [&](Arena& arena, Run run) {
    for_each_shared_run(
        arena.states(), run,
        [&](Run part, std::uint8_t) {
          const Range pages = arena.range_of(part);
          if (result == 0 && rest.begin < pages.begin) result = other({rest.begin, pages.begin});
          if (result == 0) result = visit(arena, part);
          rest.begin = std::max(rest.begin, pages.end);
        },
        0);
  });
  if (result != 0) return errno = static_cast<int>(-result), -1;
  if (rest.begin != reinterpret_cast<std::uintptr_t>(address) && rest.empty()) return 0;
  result = other(rest);
  return result == 0 ? 0 : (errno = static_cast<int>(-result), -1);
}

// `call` is the next madvise(), or the next syscall().
template <class Call>
long advise(void* address, std::size_t size, int advice, Call call) noexcept {
  const auto pass = [&](Range range, int given) -> long {
    return call(range.pointer(), range.size(), given) == 0 ? 0 : -errno;
  };
  const auto as_asked = [&](Range range) { return pass(range, advice); };
  // The kernel must go on keeping shared pages from a child, so the snapshot heeds these instead.
  const auto record = [&](std::uint8_t cleared, std::uint8_t set) {
    const auto mark = [&](Arena& arena, Run run) {
      return arena.change_states(run, cleared, set), 0;
    };
    return split_range(address, size, mark, as_asked);
  };
  const auto discard = [&](Arena& arena, Run run) {
    const long result = pass(arena.range_of(run), advice == MADV_FREE ? MADV_DONTNEED : advice);
    return result != 0 || arena.punch(run) ? result : -ENOMEM;
  };
  switch (advice) {
    case MADV_DONTNEED:
    case MADV_DONTNEED_LOCKED:
    case MADV_FREE: return split_range(address, size, discard, as_asked);
    case MADV_WIPEONFORK: return record(0, PageBit::wiped_on_fork);
    case MADV_KEEPONFORK: return record(PageBit::wiped_on_fork, 0);
    case MADV_DONTFORK: return record(0, PageBit::left_on_fork);
    case MADV_DOFORK: return record(PageBit::left_on_fork, 0);
    case MADV_GUARD_INSTALL: make_anonymous(address, size); [[fallthrough]];
    default: return call(address, size, advice);
  }
}

long protected_as(long result, const void* address, std::size_t size, long protection) noexcept {
  if (result != 0) return result;
  change_states(address, size, protection_bits, state_of_protection(static_cast<int>(protection)));
  return 0;
}

// The program has put other memory, or none, in the place of these pages.
void note_replaced(const void* address, std::size_t size) noexcept {
  for_each_overlap(address, size, [](Arena& arena, Run run) {
    for_each_shared_run(arena.states(), run, [&](Run part, std::uint8_t) {
      arena.change_states(part, 0, PageBit::replaced);
      arena.punch(part);
    });
  });
}

bool is_plain_fork(long flags, long stack) noexcept {
  return (flags & (CLONE_VM | CLONE_SETTLS)) == 0 && stack == 0;
}

[[gnu::noinline]] long special_call(long number, long a, long b, long c, long d, long e,
                                    long f) noexcept {
  const auto call = [&] { return next().syscall(number, a, b, c, d, e, f); };
  auto* const address = reinterpret_cast<void*>(a);
  long result = 0;
  switch (number) {
    case SYS_process_vm_readv:
    case SYS_process_vm_writev:
      return transfer(number == SYS_process_vm_writev, static_cast<pid_t>(a),
                      reinterpret_cast<iovec*>(b), c, reinterpret_cast<iovec*>(d), e, f);
    case SYS_madvise:
      return advise(address, b, static_cast<int>(c),
                    [](void* start, std::size_t size, long advice) {
                      return next().syscall(SYS_madvise, start, size, advice);
                    });
    case SYS_mprotect: return protected_as(call(), address, b, c);
    case SYS_munmap:
      if ((result = call()) == 0) note_replaced(address, b);
      return result;
    case SYS_mmap:
      if ((result = call()) == a && (d & MAP_FIXED) != 0) note_replaced(address, b);
      return result;
    case SYS_mremap:
      make_anonymous(address, b);
      if ((result = call()) == e && (d & MREMAP_FIXED) != 0) {
        note_replaced(reinterpret_cast<void*>(e), c);
      }
      return result;
    default: return fork_with_snapshot(call);
  }
}

}  // namespace

PINYARD_INTERPOSE int pinyard_madvise(void* address, std::size_t size, int advice) noexcept {
  return static_cast<int>(advise(address, size, advice, next().madvise));
}

PINYARD_INTERPOSE int pinyard_mprotect(void* address, std::size_t size, int protection) noexcept {
  return static_cast<int>(
      protected_as(next().mprotect(address, size, protection), address, size, protection));
}

PINYARD_INTERPOSE int pinyard_munmap(void* address, std::size_t size) noexcept {
  const int result = next().munmap(address, size);
  if (result == 0) note_replaced(address, size);
  return result;
}

PINYARD_INTERPOSE void* pinyard_mmap(void* address, std::size_t size, int protection, int flags,
                                     int file, off_t offset) noexcept {
  void* const mapped = next().mmap(address, size, protection, flags, file, offset);
  if (mapped == address && (flags & MAP_FIXED) != 0) note_replaced(address, size);
  return mapped;
}
PINYARD_INTERPOSE [[gnu::alias("pinyard_mmap")]] void* pinyard_mmap64(void*, std::size_t, int, int,
                                                                      int, off_t) noexcept;

// Moved or grown, shared pages would alias the arena. `target` is read only where it was passed.
PINYARD_INTERPOSE void* pinyard_mremap(void* address, std::size_t size, std::size_t new_size,
                                       int flags, void* target) noexcept {
  if ((flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0) target = nullptr;
  make_anonymous(address, size);
  void* const moved = next().mremap(address, size, new_size, flags, target);
  if (moved == target && (flags & MREMAP_FIXED) != 0) note_replaced(target, new_size);
  return moved;
}

// Others leave by a jump, with no frame of ours: one that shares the stack must not return twice.
PINYARD_INTERPOSE long pinyard_syscall(long number, long a, long b, long c, long d, long e,
                                       long f) noexcept {
  constexpr long clone3 = 435;  // on every architecture; its flags come first, and its stack sixth
  bool special = false;
  switch (number) {
    case SYS_clone: special = is_plain_fork(a, b); break;
    case clone3: {
      const auto* arguments = reinterpret_cast<const long*>(a);
      special = arguments != nullptr && b >= 64 && is_plain_fork(arguments[0], arguments[5]);
      break;
    }
#ifdef SYS_fork
    case SYS_fork:
#endif
    case SYS_process_vm_readv:
    case SYS_process_vm_writev:
    case SYS_madvise:
    case SYS_mprotect:
    case SYS_munmap:
    case SYS_mmap:
    case SYS_mremap: special = true; break;
    default: break;
  }
  if (special) return special_call(number, a, b, c, d, e, f);
  return next().syscall(number, a, b, c, d, e, f);
}

#define PINYARD_VERSIONED(name) asm(".symver pinyard_" #name ", " #name "@" PINYARD_LIBC_VERSION)
PINYARD_VERSIONED(madvise);
PINYARD_VERSIONED(mprotect);
PINYARD_VERSIONED(munmap);
PINYARD_VERSIONED(mmap);
PINYARD_VERSIONED(mmap64);
PINYARD_VERSIONED(mremap);
PINYARD_VERSIONED(syscall);

}  // namespace pinyard::heap
