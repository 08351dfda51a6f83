#include "watch/hooks/hooks.hpp"

#include <gnu/libc-version.h>

#include <algorithm>
#include <csetjmp>
#include <string_view>

#include "base/failure.hpp"
#include "os/kernel_abi.hpp"
#include "os/mapping.hpp"
#include "watch/hooks/patch.hpp"

namespace pinyard::watch {
namespace {

constexpr long no_trial = -1;
constinit std::atomic<long> trial_call{no_trial};
std::jmp_buf after_brk_trial;

using Arguments = std::array<long, 6>;

// Both architectures pass integers alike to every function, variadic or not.
bool reaches_hook(std::uintptr_t entry, long number, long address, const Arguments& arguments) {
  const auto [a, b, c, d, e, f] = arguments;
  trial_address.store(address);
  trial_call.store(number);
  reinterpret_cast<long (*)(...)>(entry)(a, b, c, d, e, f);
  trial_address.store(UINTPTR_MAX);
  return trial_call.exchange(no_trial) == no_trial;
}

Arguments harmless_call(const LibcFunction& function, long page, long size) noexcept {
  switch (function.number) {
    case arch::any_call: return {SYS_madvise, page, size, MADV_DONTNEED};
    case SYS_mmap: return {page, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1};
    case SYS_mremap: return {page, size, size};
    case SYS_madvise:  // posix_madvise drops MADV_DONTNEED
      return {page, size, std::string_view{function.name} == "madvise" ? MADV_DONTNEED : MADV_FREE};
    case SYS_process_madvise:
    case SYS_shmat: return {-1, page};
    default: return {page, size};  // munmap, and mprotect to PROT_NONE
  }
}

Result<bool> try_entry(const LibcFunction& function, std::uintptr_t entry) noexcept {
  if (entry == 0) return false;
  auto mapping = os::Mapping::create({.size = os::page_size(), .protection = PROT_NONE});
  PINYARD_TRY(mapping);
  const Range page = function.number == SYS_munmap ? mapping->release() : mapping->range();
  const auto address = static_cast<long>(page.begin);
  return reaches_hook(entry, function.number == arch::any_call ? SYS_madvise : function.number,
                      address, harmless_call(function, address, static_cast<long>(page.size())));
}

Error bypass_of(const LibcFunction& function) noexcept {
  if (arch::begins_with_jump(function.code)) {
    return fail(Errc::unsupported, "another library, or another copy of pinyard, has patched ",
                function.name, " and makes its system call itself; turn its memory hooks off");
  }
  return fail(Errc::unsupported, "the system call in ", function.name,
              " was not found in this build of glibc ", gnu_get_libc_version(),
              "; report that to pinyard's maintainers, with the name of the distribution");
}

Result<void> try_function(const LibcFunction& function) noexcept {
  const auto own = try_entry(function, function.code.begin);
  PINYARD_TRY(own);
  if (!*own) return bypass_of(function);

  const auto visible = reinterpret_cast<std::uintptr_t>(function.visible);
  if (visible == 0 || visible == function.code.begin) return {};
  const auto interposed = try_entry(function, visible);
  PINYARD_TRY(interposed);
  if (*interposed) return {};
  return fail(
      Errc::unsupported, "the program or a preloaded library replaces ", function.name,
      " and makes its system call itself; have it call libc, or leave it out of LD_PRELOAD");
}

// brk() ends by storing the break, which would race with malloc in another thread. So the hook does
// not return to it.
bool brk_reaches_hook(std::uintptr_t entry) noexcept {
  constexpr long below_any_heap = 1;
  if (_setjmp(after_brk_trial) == 0) {
    return reaches_hook(entry, SYS_brk, below_any_heap, {below_any_heap});
  }
  trial_address.store(UINTPTR_MAX);
  return true;
}

}  // namespace

Result<void> install_hooks(Interceptor interceptor) {
  set_interceptor(interceptor);
  const int error = patch_libc(survey().functions);
  if (error == 0) return {};
  if (error == ENOSPC) {
    return fail(
        Errc::unsupported,
        "no address is free within a jump of libc; load it first, with LD_PRELOAD=libc.so.6");
  }
  if (errc_of(error) != Errc::denied) return system_failure(error, "libc's code cannot be patched");
  return fail_native(Errc::denied, error,
                     "libc's code cannot be patched, as a policy forbids writable code; for a "
                     "service set MemoryDenyWriteExecute=no, or under SELinux allow execmem and "
                     "execmod");
}

bool note_trial_call(const SystemCall& call) noexcept {
  long awaited = call.number;
  if (!trial_call.compare_exchange_strong(awaited, no_trial)) return false;
  if (call.number == SYS_brk) _longjmp(after_brk_trial, 1);
  return true;
}

Result<void> test_hooks() noexcept {
  if (patched_code_is_writable()) {
    return fail(Errc::busy, "another library has left libc's code open for rewriting");
  }
  for (const LibcFunction& function : survey().functions) {
    const bool too_new = function.number == SYS_process_madvise && function.code.empty();
    if (!too_new && function.number != SYS_brk) PINYARD_TRY(try_function(function));
  }
  return {};
}

// The trial leaves brk() by longjmp, which would skip the unlock in another library's hook. So it
// runs only if brk() leads straight to our site.
Result<void> test_brk_hook() noexcept {
  const LibcFunction& brk = *std::ranges::find(survey().functions, SYS_brk, &LibcFunction::number);
  if (is_diverted(SYS_brk) && brk_reaches_hook(brk.code.begin)) return {};
  return bypass_of(brk);
}

}  // namespace pinyard::watch
