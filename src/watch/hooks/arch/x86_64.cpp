// A site is the five-byte instruction before a `syscall`. A five-byte jump replaces it, so no
// thread can be stopped inside the patch.
#include "watch/hooks/arch/arch.hpp"

#if defined(__x86_64__)

#include <array>
#include <tuple>

#include "os/membarrier.hpp"
#include "watch/hooks/arch/code.hpp"

extern "C" [[gnu::visibility("hidden")]] void pinyard_trampoline();

// Entered with the registers set for a system call, and r11 pointing at a `syscall` instruction.
//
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

namespace pinyard::watch::arch {
namespace {

template <std::size_t size>
using Bytes = std::array<unsigned char, size>;

constexpr Bytes<2> syscall_instruction{0x0f, 0x05};
constexpr Bytes<4> endbr64{0xf3, 0x0f, 0x1e, 0xfa};
constexpr unsigned char jump_opcode = 0xe9;

using Instruction = Bytes<5>;

struct SiteCode {
  Instruction setup;
  Bytes<2> call = syscall_instruction;
};

struct [[gnu::packed]] Stub {
  Instruction displaced;
  Bytes<3> lea_r11{0x4c, 0x8d, 0x1d};
  std::int32_t to_syscall;
  Bytes<6> jump_to_trampoline{0xff, 0x25, 7, 0, 0, 0};
  Bytes<2> own_syscall = syscall_instruction;  // for a site that loses its own
  Instruction jump_back;
  std::uint64_t trampoline = reinterpret_cast<std::uintptr_t>(&pinyard_trampoline);
};
static_assert(sizeof(Stub) <= stub_size);

Instruction with_operand(unsigned char opcode, std::int32_t operand) noexcept {
  Instruction instruction{opcode};
  std::memcpy(&instruction[1], &operand, sizeof operand);
  return instruction;
}

Instruction jump(std::uintptr_t from, std::uintptr_t to) noexcept {
  return with_operand(jump_opcode, static_cast<std::int32_t>(to - from - sizeof(Instruction)));
}

// What libc ships before the `syscall`: mov 8(%rsp),%r9 in syscall(), else mov $number,%eax.
Instruction setup_of(long number) noexcept {
  if (number == any_call) return {0x4c, 0x8b, 0x4c, 0x24, 0x08};
  return with_operand(0xb8, static_cast<std::int32_t>(number));
}

// Another core sees the bytes of one aligned word change at once. Every core has seen them when
// this returns, so none can combine a later store with what was here before.
void store_in_word(std::uintptr_t address, std::span<const unsigned char> bytes) noexcept {
  const std::uintptr_t word = align_down(address, 8);
  std::uint64_t value = *code_at<std::uint64_t>(word);
  std::memcpy(reinterpret_cast<char*>(&value) + address % 8, bytes.data(), bytes.size());
  // Where this is denied, the processor's own snooping of its instruction cache remains.
  store_code(word, value, [] { std::ignore = os::membarrier(os::Barrier::instructions); });
}

bool opcode_ends_a_word(const Site& site) noexcept { return site.code.begin % 8 == 7; }

// Not even a two-byte jump fits before the boundary, so threads are held after the instruction
// instead: the `syscall` becomes a jump back to the site. That stays, since a thread may be stopped
// just before it with any value in eax, and the stub makes the call.
void replace_after_opcode(std::uintptr_t site, const Instruction& replacement) noexcept {
  store_in_word(site + sizeof(Instruction), Bytes<2>{0xeb, 0xf9});
  store_in_word(site + 1, Bytes<2>{0xeb, 0xfd});  // an operand; or, after a prefix, a jump to it
  store_in_word(site, Bytes<1>{0x3d});            // cmp $operand,%eax: any operand is harmless
  store_in_word(site + 1, std::span(replacement).subspan(1));
  store_in_word(site, std::span(replacement).first(1));
}

// A site that lies across two words first gets a jump to itself, which holds arriving threads.
void replace_instruction(std::uintptr_t site, std::span<const unsigned char> replacement) noexcept {
  const std::size_t in_first_word = std::min(replacement.size(), 8 - site % 8);
  if (in_first_word < replacement.size()) {
    store_in_word(site, Bytes<2>{0xeb, 0xfe});
    store_in_word(site + in_first_word, replacement.subspan(in_first_word));
  }
  store_in_word(site, replacement.first(in_first_word));
}

}  // namespace

// mmap has a second `syscall`, for the tunable Prefer_MAP_32BIT_EXEC. It never replaces a mapping.
Range find_site(Range code, long number) noexcept {
  return find_code(code, SiteCode{setup_of(number)});
}

// mov $11,%eax; syscall; cmp $-4095,%rax; jae; ret
Range find_munmap(Range text) noexcept {
  constexpr Bytes<16> body{0xb8, 0x0b, 0,    0,    0,    0x0f, 0x05, 0x48,
                           0x3d, 0x01, 0xf0, 0xff, 0xff, 0x73, 0x01, 0xc3};
  return with_landing_pad(find_code(text, body), text, endbr64);
}

// Directly, through memory, or through a register that it has just loaded with movabs.
bool begins_with_jump(Range code) noexcept {
  if (code.size() >= endbr64.size() && holds(code.begin, endbr64)) code.begin += endbr64.size();
  if (code.empty()) return false;
  const auto [first, second] = *code_at<Bytes<2>>(code.begin);
  return first == jump_opcode || (first == 0xff && second == 0x25) ||
         ((first & 0xfe) == 0x48 && (second & 0xf8) == 0xb8);
}

int branch_protection(const dl_phdr_info& /*object*/) noexcept { return 0; }

void write_stub(const Site& site) noexcept {
  const std::uintptr_t call = opcode_ends_a_word(site) ? site.stub + offsetof(Stub, own_syscall)
                                                       : site.code.begin + sizeof(Instruction);
  const Stub stub{.displaced = setup_of(site.number),
                  .to_syscall = static_cast<std::int32_t>(call - site.stub -
                                                          offsetof(Stub, jump_to_trampoline)),
                  .jump_back = jump(site.stub + offsetof(Stub, jump_back), site.code.end)};
  std::memcpy(code_at<void>(site.stub), &stub, sizeof stub);
  std::ignore = os::membarrier(os::Barrier::instructions);
}

void divert(const Site& site) noexcept {
  const Instruction replacement = jump(site.code.begin, site.stub);
  opcode_ends_a_word(site) ? replace_after_opcode(site.code.begin, replacement)
                           : replace_instruction(site.code.begin, replacement);
}

bool is_diverted(const Site& site) noexcept {
  return holds(site.code.begin, jump(site.code.begin, site.stub));
}

}  // namespace pinyard::watch::arch

#endif
