#include "watch/patch.hpp"

#include <linux/membarrier.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <span>
#include <tuple>

#include "watch/areas.hpp"
#include "watch/kernel.hpp"

namespace pinyard::watch {
namespace {

using Instruction = std::array<unsigned char, 5>;
constexpr std::uintptr_t code_page = 4096;
constexpr int sealed = PROT_READ | PROT_EXEC;
constexpr int unsealed = sealed | PROT_WRITE;  // other threads keep running it

// Runs the displaced instruction, then enters the trampoline.
struct [[gnu::packed]] Stub {
  Instruction displaced;
  std::array<unsigned char, 3> lea_r11{0x4c, 0x8d, 0x1d};
  std::int32_t to_syscall;
  std::array<unsigned char, 6> jump_through_next{0xff, 0x25, 0, 0, 0, 0};
  std::uint64_t trampoline;
};

// The code is shared with forked children, and so is this record of it.
struct PatchedCode {
  std::atomic_flag busy;           // guards all below, and the code's protection
  std::atomic<bool> known{false};  // `functions` is set, and never changes again
  LibcFunctions functions{};
  std::uintptr_t trampoline = 0;
  std::uintptr_t stubs = 0;
  std::size_t stub_count = 0;
  std::array<std::uintptr_t, code_page / sizeof(Stub)> sites{};  // where each stub is entered from
};
constinit PatchedCode patched;

void lock_code() noexcept {
  std::ignore =
      wait_until([] { return !patched.busy.test_and_set(); }, std::chrono::nanoseconds::max());
}
void unlock_code() noexcept { patched.busy.clear(); }

// A signal handler must not run into a half-written site on the thread that would finish it.
class CodeLock {
 public:
  CodeLock() noexcept {
    const std::uint64_t all = ~std::uint64_t{0};
    kernel(SYS_rt_sigprocmask, SIG_SETMASK, &all, &signals_, sizeof all);
    lock_code();
  }
  CodeLock(const CodeLock&) = delete;
  CodeLock& operator=(const CodeLock&) = delete;
  ~CodeLock() {
    unlock_code();
    kernel(SYS_rt_sigprocmask, SIG_SETMASK, &signals_, 0, sizeof signals_);
  }

 private:
  std::uint64_t signals_ = 0;
};

template <class T>
T* code_at(std::uintptr_t address) noexcept {
  return reinterpret_cast<T*>(address);
}

Instruction with_operand(unsigned char opcode, std::int32_t operand) noexcept {
  Instruction instruction{opcode};
  std::memcpy(&instruction[1], &operand, sizeof operand);
  return instruction;
}

std::int32_t displacement(std::uintptr_t from, std::uintptr_t to) noexcept {
  return static_cast<std::int32_t>(to - from);
}

bool within_reach(std::uintptr_t a, std::uintptr_t b) noexcept {
  return std::max(a, b) - std::min(a, b) < INT32_MAX - 2 * code_page;
}

// What libc ships before the `syscall`: mov 8(%rsp),%r9 in syscall(), else mov $number,%eax.
Instruction original_in(const LibcFunction& function) noexcept {
  if (function.number == any_call) return {0x4c, 0x8b, 0x4c, 0x24, 0x08};
  return with_operand(0xb8, static_cast<std::int32_t>(function.number));
}

bool holds(std::uintptr_t site, const Instruction& instruction) noexcept {
  return std::memcmp(code_at<void>(site), instruction.data(), instruction.size()) == 0 &&
         std::memcmp(code_at<void>(site + instruction.size()), "\x0f\x05", 2) == 0;
}

bool code_is_writable(std::uintptr_t address) noexcept {
  const auto area = AreaScan().containing(address);
  return area && area->writable;
}

long protect_code(Range range, int rights) noexcept {
  const std::uintptr_t begin = range.begin / code_page * code_page;
  return kernel(SYS_mprotect, begin, range.end - begin, rights);
}

void make_every_core_refetch() noexcept {
  kernel(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
  kernel(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE, 0, 0);
}

// Another core sees an aligned word change at once. A site that lies across two words first gets a
// two-byte jump to itself, which holds arriving threads until the rest is in place.
void replace_instruction(std::uintptr_t site, const Instruction& instruction) noexcept {
  const auto store = [&](std::size_t offset, std::span<const unsigned char> bytes) {
    auto& word = *code_at<std::uint64_t>((site + offset) / 8 * 8);
    std::uint64_t value = word;
    std::memcpy(reinterpret_cast<char*>(&value) + (site + offset) % 8, bytes.data(), bytes.size());
    std::atomic_ref(word).store(value);
  };
  const std::span bytes(instruction);
  const std::size_t in_first_word = std::min(bytes.size(), 8 - site % 8);
  if (in_first_word < bytes.size()) {
    store(0, std::array<unsigned char, 2>{0xeb, 0xfe});
    make_every_core_refetch();
    store(in_first_word, bytes.subspan(in_first_word));
    make_every_core_refetch();
  }
  store(0, bytes.first(in_first_word));
  make_every_core_refetch();
}

// The kernel's own choice is nearly always next to the libraries.
long map_stubs_near(std::uintptr_t code) noexcept {
  constexpr std::uintptr_t step = std::uintptr_t{1} << 24;
  for (std::uintptr_t distance = 0; distance < 100 * step; distance += step) {
    const std::uintptr_t hint = distance == 0 ? 0 : code + distance;
    const long page = kernel(SYS_mmap, hint, code_page, sealed, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page < 0 || within_reach(static_cast<std::uintptr_t>(page), code)) return page;
    kernel(SYS_munmap, page, code_page);
  }
  return -ENOMEM;
}

std::uintptr_t stub_address(std::size_t index) noexcept {
  return patched.stubs + index * sizeof(Stub);
}

Instruction jump_to_stub(std::size_t index) noexcept {
  return with_operand(
      0xe9, displacement(patched.sites[index] + sizeof(Instruction), stub_address(index)));
}

// Returns the stub's index, or -errno.
long stub_for(std::uintptr_t site, const Instruction& original) noexcept {
  const auto known = std::span(patched.sites).first(patched.stub_count);
  if (const auto it = std::ranges::find(known, site); it != known.end()) return it - known.begin();
  if (known.size() == patched.sites.size()) return -ENOSPC;

  const std::uintptr_t address = stub_address(known.size());
  const Stub stub{.displaced = original,
                  .to_syscall = displacement(address + offsetof(Stub, jump_through_next),
                                             site + sizeof(Instruction)),
                  .trampoline = patched.trampoline};
  const Range room{address, address + sizeof stub};
  if (const long status = protect_code(room, unsealed); status < 0) return status;
  std::memcpy(code_at<void>(address), &stub, sizeof stub);
  if (const long status = protect_code(room, sealed); status < 0) return status;
  patched.sites[patched.stub_count] = site;
  return static_cast<long>(patched.stub_count++);
}

long divert(std::uintptr_t site, const Instruction& original) noexcept {
  const long stub = stub_for(site, original);
  if (stub < 0) return stub;
  const Range room{site, site + original.size()};
  const bool was_writable = code_is_writable(site);  // then a neighbour relies on that
  if (const long status = protect_code(room, unsealed); status < 0) return status;
  replace_instruction(site, jump_to_stub(static_cast<std::size_t>(stub)));
  return was_writable ? 0 : protect_code(room, sealed);
}

// A site that is skipped here fails the self-test later.
long divert_all() noexcept {
  for (const LibcFunction& function : patched.functions) {
    const Instruction original = original_in(function);
    for (auto site = function.code.begin; site + original.size() + 2 <= function.code.end; ++site) {
      const bool jump_fits = site % 8 != 7 && within_reach(site, patched.stubs);
      if (!jump_fits || !holds(site, original)) continue;
      if (const long status = divert(site, original); status < 0) return status;
    }
  }
  return 0;
}

}  // namespace

int patch_libc(const LibcFunctions& functions, std::uintptr_t trampoline) noexcept {
  if (!patched.known.load()) {  // no child may be born with a half-written site
    if (const int error = pthread_atfork(lock_code, unlock_code, unlock_code)) return error;
    patched.functions = functions;
    patched.trampoline = trampoline;
    patched.known.store(true);
  }
  const CodeLock lock;
  if (patched.stubs == 0) {
    const long page = map_stubs_near(functions.front().code.begin);
    if (page < 0) return static_cast<int>(-page);
    patched.stubs = static_cast<std::uintptr_t>(page);
  }
  return static_cast<int>(-divert_all());
}

bool touches_patched_code(Range range) noexcept {
  return patched.known.load() &&
         std::ranges::any_of(patched.functions, [&](const LibcFunction& function) {
           return function.code.overlaps(range);
         });
}

long protect_patched_code(const SystemCall& call) noexcept {
  const CodeLock lock;
  const long result = call.run();
  if (result == 0 && call.arguments[2] == sealed) divert_all();
  return result;
}

bool patched_code_is_writable() noexcept {
  const CodeLock lock;
  return std::ranges::any_of(patched.functions, [](const LibcFunction& function) {
    return !function.code.empty() && code_is_writable(function.code.begin);
  });
}

bool is_diverted(long number) noexcept {
  const CodeLock lock;
  const auto* function = std::ranges::find(patched.functions, number, &LibcFunction::number);
  for (std::size_t index = 0; index < patched.stub_count; ++index) {
    const std::uintptr_t site = patched.sites[index];
    if (function->code.contains(site) && holds(site, jump_to_stub(index))) return true;
  }
  return false;
}

}  // namespace pinyard::watch
