// A site is an `svc`. It and `b` are among the few instructions that the architecture lets one core
// exchange while another runs them.
#include "watch/hooks/arch/arch.hpp"

#if defined(__aarch64__)

#include <sys/auxv.h>

#include <array>
#include <tuple>

#include "os/membarrier.hpp"
#include "watch/hooks/arch/code.hpp"

extern "C" [[gnu::visibility("hidden")]] void pinyard_trampoline();

// Entered with the registers set for a system call, and x17 pointing at the stub's way back. The
// address after the site lies 20 bytes further, where an unwinder finds it.
//
// A system call preserves every register but x0, and the flags. This also loses x16, x17 and the
// vector registers: the ABI lets the patched functions lose them, and those use none. Calls that
// leave mappings alone do not touch the stack, since clone and sigreturn need it.
asm(R"(
  .pushsection .text
  .p2align 4
  .globl pinyard_trampoline
  .hidden pinyard_trampoline
  .type pinyard_trampoline, %function
pinyard_trampoline:
  .cfi_startproc
  .cfi_return_column 16
  .cfi_escape 0x10, 16, 2, 0x81, 20   // DW_CFA_expression: saved at x17 + 20
  hint #34                            // bti c
  // shmat, brk, munmap, mremap, mmap, mprotect, madvise, process_madvise
  .irp number, 196, 214, 215, 216, 222, 226, 233, 440
  sub w16, w8, #\number
  cbz w16, 2f
  .endr
1:
  svc #0
  br x17
2:
  .cfi_remember_state
  stp x29, x30, [sp, #-192]!
  .cfi_def_cfa_offset 192
  .cfi_offset 29, -192
  .cfi_offset 30, -184
  mov x29, sp
  sxtw x16, w8
  stp x16, x0, [sp, #16]
  stp x1, x2, [sp, #32]
  stp x3, x4, [sp, #48]
  stp x5, x6, [sp, #64]
  stp x7, x8, [sp, #80]
  stp x9, x10, [sp, #96]
  stp x11, x12, [sp, #112]
  stp x13, x14, [sp, #128]
  stp x15, x17, [sp, #144]
  mrs x9, nzcv
  stp x18, x9, [sp, #160]
  ldr x9, [x17, #20]
  str x9, [sp, #176]
  .cfi_offset 16, -16
  add x0, sp, #16
  adrp x16, pinyard_interceptor
  ldr x16, [x16, #:lo12:pinyard_interceptor]
  blr x16
  add x16, x0, #4096                  // zero for run_in_place
  cbnz x16, 3f
  ldr x0, [sp, #24]
3:
  ldp x18, x9, [sp, #160]
  msr nzcv, x9
  ldp x1, x2, [sp, #32]
  ldp x3, x4, [sp, #48]
  ldp x5, x6, [sp, #64]
  ldp x7, x8, [sp, #80]
  ldp x9, x10, [sp, #96]
  ldp x11, x12, [sp, #112]
  ldp x13, x14, [sp, #128]
  ldp x15, x17, [sp, #144]
  ldp x29, x30, [sp], #192
  .cfi_restore_state
  cbz x16, 1b
  br x17
  .cfi_endproc
  .size pinyard_trampoline, . - pinyard_trampoline
  .popsection
)");

namespace pinyard::watch::arch {
namespace {

using Instruction = std::uint32_t;

constexpr Instruction svc = 0xd4000001;
constexpr Instruction bti_c = 0xd503245f;
constexpr Instruction branch_opcode = 0x14000000;

// Both ways between stub and trampoline are indirect, so each lands on a `bti`. The way back into
// libc is direct, and needs none.
struct Stub {
  Instruction load_trampoline = 0x580000d0;  // ldr x16, trampoline
  Instruction load_way_back = 0x10000051;    // adr x17, way_back
  Instruction enter = 0xd61f0200;            // br x16
  Instruction way_back = 0xd503249f;         // bti j
  Instruction branch_back;
  std::uint64_t trampoline = reinterpret_cast<std::uintptr_t>(&pinyard_trampoline);
  std::uint64_t after_site;
};
static_assert(sizeof(Stub) <= stub_size && offsetof(Stub, trampoline) == 24 &&
              offsetof(Stub, after_site) - offsetof(Stub, way_back) == 20);

Instruction branch(std::uintptr_t from, std::uintptr_t to) noexcept {
  return branch_opcode | (static_cast<Instruction>((to - from) / 4) & 0x03ffffff);
}

// The instruction caches do not follow stores, and each core must also drop what it has fetched.
// Where the latter is denied, it happens at the core's next exception.
void publish(Range code) noexcept {
  __builtin___clear_cache(code_at<char>(code.begin), code_at<char>(code.end));
  std::ignore = os::membarrier(os::Barrier::instructions);
}

// The segment PT_GNU_PROPERTY is one note, whose list of properties begins after 16 bytes.
bool asks_for_bti(const dl_phdr_info& object) noexcept {
  constexpr std::uint32_t property_segment = 0x6474e553;
  constexpr std::uint32_t features_property = 0xc0000000;
  struct Property {
    std::uint32_t type, size, first_word;
  };
  for (const auto& segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type != property_segment) continue;
    for (std::size_t offset = 16; offset + sizeof(Property) <= segment.p_memsz;) {
      const Property& property = *code_at<Property>(object.dlpi_addr + segment.p_vaddr + offset);
      if (property.type == features_property) return (property.first_word & 1) != 0;
      offset += 8 + align_up(property.size, 8);
    }
  }
  return false;
}

}  // namespace

// The trampoline reads the number from x8, wherever that was set.
Range find_site(Range code, long /*number*/) noexcept {
  return find_code(code, svc, sizeof(Instruction));
}

// mov x8,#215; svc; cmn x0,#4095; b.cs; ret
Range find_munmap(Range text) noexcept {
  constexpr std::array<Instruction, 5> body{0xd2801ae8, svc, 0xb13ffc1f, 0x54000042, 0xd65f03c0};
  return with_landing_pad(find_code(text, body, sizeof(Instruction)), text, bti_c);
}

// Loading a register takes four instructions, so `br` may be the fifth.
bool begins_with_jump(Range code) noexcept {
  const std::span first(code_at<Instruction>(code.begin),
                        std::min<std::size_t>(code.size() / 4, 5));
  return std::ranges::any_of(first, [](Instruction instruction) {
    return (instruction & 0xfc000000) == branch_opcode || (instruction & 0xfffffc1f) == 0xd61f0000;
  });
}

int branch_protection(const dl_phdr_info& object) noexcept {
  constexpr unsigned long has_bti = 1U << 17;  // HWCAP2_BTI
  constexpr int guarded_pages = 0x10;          // PROT_BTI
  return (getauxval(AT_HWCAP2) & has_bti) != 0 && asks_for_bti(object) ? guarded_pages : 0;
}

void write_stub(const Site& site) noexcept {
  *code_at<Stub>(site.stub) = {
      .branch_back = branch(site.stub + offsetof(Stub, branch_back), site.code.end),
      .after_site = site.code.end};
  publish(Range::of(site.stub, sizeof(Stub)));
}

void divert(const Site& site) noexcept {
  store_code(site.code.begin, branch(site.code.begin, site.stub), [&] { publish(site.code); });
}

bool is_diverted(const Site& site) noexcept {
  return holds(site.code.begin, branch(site.code.begin, site.stub));
}

}  // namespace pinyard::watch::arch

#endif
