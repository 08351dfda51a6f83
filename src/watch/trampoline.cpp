#include "watch/trampoline.hpp"

#include <atomic>

#if defined(__x86_64__)

extern "C" {
[[gnu::visibility("hidden"), gnu::used]] std::atomic<pinyard::watch::Interceptor>
    pinyard_interceptor;
[[gnu::visibility("hidden")]] void pinyard_trampoline();
}

// A system call preserves every register but rax, rcx and r11, and the red zone; so does this.
// Vector registers are not saved: the ABI lets the patched functions lose them, and those hold
// none. Calls that leave mappings alone run in place, since clone and sigreturn need their stack.
asm(R"(
  .pushsection .text
  .p2align 4
  .globl pinyard_trampoline
  .hidden pinyard_trampoline
  .type pinyard_trampoline, @function
pinyard_trampoline:
  .cfi_startproc
  .cfi_def_cfa %rsp, 0
  .cfi_register %rip, %r11
  endbr64
  lea -9(%rax), %ecx
  cmp $3, %ecx            # mmap, mprotect, munmap, brk
  jbe 1f
  cmp $25, %eax           # mremap
  je 1f
  cmp $28, %eax           # madvise
  je 1f
  cmp $30, %eax           # shmat
  je 1f
  cmp $440, %eax          # process_madvise
  je 1f
  notrack jmp *%r11
1:
  lea -128(%rsp), %rsp
  .cfi_def_cfa_offset 128
  push %r11
  .cfi_def_cfa_offset 136
  .cfi_offset %rip, -136
  push %rbp
  .cfi_def_cfa_offset 144
  .cfi_offset %rbp, -144
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  push %r9
  push %r8
  push %r10
  push %rdx
  push %rsi
  push %rdi
  cltq
  push %rax
  mov %rsp, %rdi
  and $-16, %rsp
  call *pinyard_interceptor(%rip)
  mov $2, %ecx            # how far to skip: the syscall instruction
  cmp $-4096, %rax        # run_in_place
  jne 2f
  xor %ecx, %ecx
  mov -56(%rbp), %rax
2:
  lea -48(%rbp), %rsp
  pop %rdi
  pop %rsi
  pop %rdx
  pop %r10
  pop %r8
  pop %r9
  pop %rbp
  .cfi_def_cfa %rsp, 136
  .cfi_restore %rbp
  pop %r11
  .cfi_def_cfa_offset 128
  .cfi_register %rip, %r11
  lea 128(%rsp), %rsp
  .cfi_def_cfa_offset 0
  add %rcx, %r11
  notrack jmp *%r11
  .cfi_endproc
  .size pinyard_trampoline, . - pinyard_trampoline
  .popsection
)");

#endif

namespace pinyard::watch {

std::uintptr_t trampoline_to([[maybe_unused]] Interceptor interceptor) noexcept {
#if defined(__x86_64__)
  pinyard_interceptor.store(interceptor);
  return reinterpret_cast<std::uintptr_t>(&pinyard_trampoline);
#else
  return 0;
#endif
}

}  // namespace pinyard::watch
