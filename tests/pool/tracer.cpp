#include "pool/tracer.hpp"

#include <elf.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <new>
#include <stdexcept>
#include <unordered_set>

#include <pinyard/process.hpp>

#include "base/sanitizers.hpp"
#include "support/child.hpp"

static bool is_traced = false;

// The path through malloc depends on the heap that a child has inherited. So a traced one takes its
// memory from an array, and frees nothing.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && \
    !PINYARD_HAS_FEATURE(address_sanitizer) && !PINYARD_HAS_FEATURE(thread_sanitizer)
[[gnu::noinline]] void* operator new(std::size_t size, std::align_val_t alignment) {
  alignas(4096) static std::array<std::byte, 1 << 20> arena;
  static std::size_t used = 0;
  const auto step = static_cast<std::size_t>(alignment);
  const std::size_t rounded = (size / step + 1) * step;
  if (const std::size_t start = (used + step - 1) / step * step;
      is_traced && start + rounded <= arena.size()) {
    used = start + rounded;
    return &arena[start];
  }
  if (void* const memory = std::aligned_alloc(step, rounded)) return memory;
  throw std::bad_alloc{};
}
[[gnu::noinline]] void* operator new(std::size_t size) {
  return operator new (size, std::align_val_t{16});
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  if (!is_traced) std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept {
  operator delete(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t) noexcept {
  operator delete(memory);
}
#endif

// Replaces libc's in these programs. That one loops in the vDSO whenever the kernel's tick comes in
// between, so its instructions differ from run to run.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* time) noexcept {
  return static_cast<int>(::syscall(SYS_clock_gettime, clock, time));
}

namespace pinyard::test {
namespace {

#if defined(__x86_64__)
constexpr auto program_counter = &user_regs_struct::rip;
constexpr long trap_code = 0xcc;
constexpr long trap_mask = 0xff;
constexpr bool stops_twice_after_system_call = false;
#else
constexpr auto program_counter = &user_regs_struct::pc;
constexpr long trap_code = 0xd420'0000;
constexpr long trap_mask = 0xffff'ffff;
constexpr bool stops_twice_after_system_call = true;
#endif

long trace_call(__ptrace_request request, pid_t child, std::uintptr_t address = 0, long data = 0) {
  errno = 0;
  const long answer = ::ptrace(request, child, address, data);
  if (errno != 0) throw std::runtime_error{"ptrace failed"};
  return answer;
}

void transfer_registers(__ptrace_request request, pid_t child, user_regs_struct& registers) {
  iovec place{&registers, sizeof registers};
  trace_call(request, child, NT_PRSTATUS, reinterpret_cast<long>(&place));
}

}  // namespace

const char* why_no_tracing() {
  if (under_sanitizer) return "a sanitizer's own instructions differ from run to run";
  return in_child([] { ::_exit(consent_to_tracing() ? 0 : 1); }) ? nullptr : "ptrace is denied";
}

// A sweep kills thousands of members that read no disk, and must not wait for busy ones each time.
static void drop_margin() { configure("pool.margin_ms=0").value(); }

bool consent_to_tracing() {
  drop_margin();
  is_traced = true;
  return ::ptrace(PTRACE_TRACEME, 0, 0, 0) == 0;
}

void pause_for_tracer() { ::raise(SIGSTOP); }

Tracer::Tracer(pid_t child) : child_{child} {
  drop_margin();
  await_stop();
}

std::uintptr_t Tracer::next_instruction() const {
  user_regs_struct registers{};
  transfer_registers(PTRACE_GETREGSET, child_, registers);
  return registers.*program_counter;
}

bool Tracer::step() {
  const std::uintptr_t from = stops_twice_after_system_call ? next_instruction() : 0;
  do {
    trace_call(PTRACE_SINGLESTEP, child_);
    if (await_stop() != SIGTRAP) return false;
  } while (stops_twice_after_system_call && next_instruction() == from);
  return true;
}

void Tracer::replay(std::span<const std::uintptr_t> trace, std::size_t count) {
  // A breakpoint can reach any instruction whose address has not come up since the last stop.
  for (std::size_t done = 0; done < count;) {
    std::unordered_set<std::uintptr_t> passed{trace[done]};
    std::size_t farthest = done;
    for (std::size_t index = done + 1; index <= count; ++index) {
      if (passed.insert(trace[index]).second) farthest = index;
    }
    if (farthest == done) {
      step();
      ++done;
    } else {
      run_to(trace[done = farthest]);
    }
  }
  if (next_instruction() != trace[count]) throw LeftTrace{};
}

int Tracer::await_stop() const {
  int status = 0;
  if (::waitpid(child_, &status, 0) != child_ || !WIFSTOPPED(status)) {
    throw std::runtime_error{"the traced child ended"};
  }
  return WSTOPSIG(status);
}

void Tracer::run_to(std::uintptr_t address) {
  const long code = trace_call(PTRACE_PEEKTEXT, child_, address);
  trace_call(PTRACE_POKETEXT, child_, address, (code & ~trap_mask) | trap_code);
  trace_call(PTRACE_CONT, child_);
  if (await_stop() != SIGTRAP) throw LeftTrace{};
  trace_call(PTRACE_POKETEXT, child_, address, code);
  user_regs_struct registers{};
  transfer_registers(PTRACE_GETREGSET, child_, registers);
  registers.*program_counter = address;
  transfer_registers(PTRACE_SETREGSET, child_, registers);
}

}  // namespace pinyard::test
