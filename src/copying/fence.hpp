// Writes to another process that cannot go on after their export has ended, however long the writer
// was stopped.
//
// Each looks at the export and then stores within one restartable sequence (rseq(2)). If the kernel
// takes the thread off its processor in there, or runs a signal handler, the thread resumes at the
// look. So an owner that has ended an export, and then sees its writer stopped, need not wait.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <span>

#include "component/mechanism.hpp"

#if defined(__x86_64__) && __has_include(<sys/rseq.h>)
#include <sys/rseq.h>
#define PINYARD_FENCES_WRITES 1
#endif

namespace pinyard::copying {

#ifdef PINYARD_FENCES_WRITES

// Whether glibc has registered this thread. If not, the calls below look once and then store.
inline bool can_fence_writes() noexcept {
  int cpu = -1;
  asm volatile("movl %%fs:%c2(%1), %0"
               : "=r"(cpu)
               : "r"(__rseq_offset), "i"(offsetof(rseq, cpu_id)));
  return cpu >= 0;
}

// The sequence runs from label 1 to label 2, and BODY's last instruction completes it. If the
// export has ended it jumps to label 5, which lies after DONE. RESUME runs before each new attempt.
// The "?" makes the linker drop the sequence's description with a spare copy of its function.
// clang-format off
#define PINYARD_FENCED(BODY, DONE, RESUME)        \
  ".pushsection __rseq_cs, \"aw?\"\n"             \
  ".balign 32\n"                                  \
  "3: .long 0, 0\n"                               \
  ".quad 1f, 2f - 1f, 4f\n"                       \
  ".popsection\n"                                 \
  "0: leaq 3b(%%rip), %%rax\n"                    \
  "movq %%rax, %%fs:%c[current](%[area])\n"       \
  "1: cmpq %[serial], (%[slot])\n"                \
  "jne 5f\n"                                      \
  BODY                                            \
  "2:\n" DONE "jmp 5f\n"                          \
  ".byte 0x0f, 0xb9, 0x3d\n"                      \
  ".long %c[signature]\n"                         \
  "4:\n" RESUME "jmp 0b\n"                        \
  "5:\n"
#define PINYARD_FENCE_INPUTS(fence)                                           \
  [slot] "r"((fence).slot), [serial] "r"((fence).serial), [area] "r"(__rseq_offset), \
  [current] "i"(offsetof(rseq, rseq_cs)), [signature] "i"(RSEQ_SIG)
#define PINYARD_COPY_LINE(STORE, AT)              \
  "movdqu (%[from]," AT "), %%xmm0\n"             \
  "movdqu 16(%[from]," AT "), %%xmm1\n"           \
  "movdqu 32(%[from]," AT "), %%xmm2\n"           \
  "movdqu 48(%[from]," AT "), %%xmm3\n"           \
  STORE " %%xmm0, (%[to]," AT ")\n"               \
  STORE " %%xmm1, 16(%[to]," AT ")\n"             \
  STORE " %%xmm2, 32(%[to]," AT ")\n"             \
  STORE " %%xmm3, 48(%[to]," AT ")\n"
// For 64 bytes or more. A new attempt goes on from `at`.
#define PINYARD_COPY_LINES(STORE)                                                   \
  std::size_t at = 0;                                                               \
  bool done = false;                                                                \
  asm volatile(PINYARD_FENCED("jmp 7f\n"                                            \
                              "6:\n" PINYARD_COPY_LINE(STORE, "%[at]")              \
                              "addq $64, %[at]\n"                                   \
                              "7: cmpq %[last], %[at]\n"                            \
                              "jb 6b\n" PINYARD_COPY_LINE(STORE, "%[last]"),        \
                              "movb $1, %[done]\n", "")                             \
               : [at] "+&r"(at), [done] "+&r"(done)                                 \
               : [to] "r"(to), [from] "r"(from), [last] "r"(size - 64),             \
                 PINYARD_FENCE_INPUTS(fence)                                        \
               : "rax", "xmm0", "xmm1", "xmm2", "xmm3", "cc", "memory")
// clang-format on

// False if the export has ended; a part may have been copied before that.
inline bool fenced_copy(const component::WriteFence& fence, std::byte* to, const std::byte* from,
                        std::size_t size) noexcept {
  // `rep movsb` is slow to start, and the fastest after that.
  if (size >= 64 && size <= 2048) {
    PINYARD_COPY_LINES("movdqu");
    return done;
  }
  asm volatile(PINYARD_FENCED("rep movsb\n", "", "jrcxz 5f\n")
               : "+&D"(to), "+&S"(from), "+&c"(size)
               : PINYARD_FENCE_INPUTS(fence)
               : "rax", "cc", "memory");
  return size == 0;
}

// The same past the caches, for whole cache lines of the target.
inline bool fenced_stream(const component::WriteFence& fence, std::byte* to, const std::byte* from,
                          std::size_t size) noexcept {
  PINYARD_COPY_LINES("movntdq");
  asm volatile("sfence" ::: "memory");  // nothing else orders such stores
  return done;
}

// process_vm_writev(), or -errno: -ESTALE if the export has ended. A thread stops only outside the
// kernel, so a stopped one has finished the call or will look again. That look includes the owner's
// life, since its pid may be another's by then.
inline long fenced_vm_write(const component::WriteFence& fence, pid_t pid,
                            std::span<const iovec> local, std::span<const iovec> remote) noexcept {
  long result = -ESTALE;
  asm volatile(
      PINYARD_FENCED("testl %[died], (%[owner])\n"
                     "jnz 5f\n"
                     "movq %[remote], %%r10\n"
                     "movq %[remote_count], %%r8\n"
                     "xorl %%r9d, %%r9d\n"
                     "movl %[call], %%eax\n"
                     "syscall\n",
                     "movq %%rax, %[result]\n", "")
      : [result] "+m"(result)
      : "D"(long{pid}), "S"(local.data()),
        "d"(local.size()), [remote] "rm"(remote.data()), [remote_count] "rm"(remote.size()),
        [owner] "r"(fence.owner), [died] "i"(FUTEX_OWNER_DIED), [call] "i"(SYS_process_vm_writev),
        PINYARD_FENCE_INPUTS(fence)
      : "rax", "rcx", "r8", "r9", "r10", "r11", "cc", "memory");
  return result;
}

#undef PINYARD_COPY_LINES
#undef PINYARD_COPY_LINE
#undef PINYARD_FENCE_INPUTS
#undef PINYARD_FENCED

#else

inline bool can_fence_writes() noexcept { return false; }

inline bool fenced_copy(const component::WriteFence& fence, std::byte* to, const std::byte* from,
                        std::size_t size) noexcept {
  if (fence.slot->load() != fence.serial) return false;
  std::memcpy(to, from, size);
  return true;
}

inline bool fenced_stream(const component::WriteFence& fence, std::byte* to, const std::byte* from,
                          std::size_t size) noexcept {
  return fenced_copy(fence, to, from, size);
}

inline long fenced_vm_write(const component::WriteFence& fence, pid_t pid,
                            std::span<const iovec> local, std::span<const iovec> remote) noexcept {
  if (fence.slot->load() != fence.serial || (fence.owner->load() & FUTEX_OWNER_DIED) != 0) {
    return -ESTALE;
  }
  const long copied =
      ::process_vm_writev(pid, local.data(), local.size(), remote.data(), remote.size(), 0);
  return copied < 0 ? -errno : copied;
}

#endif

}  // namespace pinyard::copying
