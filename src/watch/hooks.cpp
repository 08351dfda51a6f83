#include "watch/hooks.hpp"

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <atomic>

#include "os/mapping.hpp"
#include "watch/hooked_call.hpp"
#include "watch/patch.hpp"
#include "watch/state.hpp"

namespace pinyard::watch {
namespace {

// The self-test's page, and the call that it awaits for it. One test runs at a time.
constinit std::atomic<std::uintptr_t> trial_page{UINTPTR_MAX};
constinit std::atomic<long> trial_call{any_call};

long intercept(const SystemCall& call) noexcept {
  const std::uintptr_t address = call.arguments[call.number == SYS_shmat ? 1 : 0];
  if (address == trial_page.load(std::memory_order_relaxed) && call.number == trial_call.load()) {
    trial_call.store(any_call);
  }

  State* state = State::existing();
  if (call.number == SYS_mprotect && touches_patched_code(pages_of(address, call.arguments[1]))) {
    const long result = protect_patched_code(call);
    // The next cache call tests them. The janitor would run the code just as it is rewritten.
    if (state != nullptr) state->events.set(shut::hooks_suspect, true);
    return result;
  }
  return state != nullptr ? HookedCall{*state, call}.run() : run_in_place;
}

template <class Call>
Result<void> expect_hook(const char* function, long number, Call call) noexcept {
  trial_call.store(number);
  call();
  if (trial_call.exchange(any_call) == any_call) return {};
  return fail(Errc::unsupported, "calls of ", function,
              " bypass the hooks: another library has replaced it, or this libc is unfamiliar");
}

}  // namespace

Result<void> install_hooks() {
  if (const int error = patch_libc(survey().functions, trampoline_to(intercept))) {
    return system_failure(error,
                          "libc's code cannot be patched (a policy such as systemd's "
                          "MemoryDenyWriteExecute forbids that)");
  }
  return {};
}

Result<void> test_hooks() noexcept {
  if (patched_code_is_writable()) {
    return fail(Errc::busy, "another library has left libc's code open for rewriting");
  }
  auto mapping = os::Mapping::create({.size = os::page_size(), .protection = PROT_NONE});
  PINYARD_TRY(mapping);
  void* const page = mapping->data();
  const std::size_t size = mapping->size();
  trial_page.store(mapping->range().begin);

  constexpr int replace = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  PINYARD_TRY(
      expect_hook("mmap", SYS_mmap, [&] { return mmap(page, size, PROT_NONE, replace, -1, 0); }));
  PINYARD_TRY(expect_hook("mprotect", SYS_mprotect, [&] { mprotect(page, size, PROT_NONE); }));
  PINYARD_TRY(expect_hook("mremap", SYS_mremap, [&] { return mremap(page, size, size, 0); }));
  PINYARD_TRY(expect_hook("madvise", SYS_madvise, [&] { madvise(page, size, MADV_DONTNEED); }));
  PINYARD_TRY(expect_hook("shmat", SYS_shmat, [&] { return shmat(-1, page, 0); }));
  PINYARD_TRY(
      expect_hook("syscall", SYS_madvise, [&] { syscall(SYS_madvise, page, size, MADV_NORMAL); }));
  return expect_hook("munmap", SYS_munmap, [&] { mapping->reset(); });
}

}  // namespace pinyard::watch
