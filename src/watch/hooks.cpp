#include "watch/hooks.hpp"

#include "watch/hook_trial.hpp"
#include "watch/hooked_call.hpp"
#include "watch/patch.hpp"
#include "watch/state.hpp"

namespace pinyard::watch {
namespace {

long intercept(const SystemCall& call) noexcept {
  if (is_trial_only(call)) [[unlikely]]
    return -EINVAL;

  const std::uintptr_t address = call.arguments[0];
  State* state = State::existing();
  if (call.number == SYS_mprotect && touches_patched_code(pages_of(address, call.arguments[1]))) {
    const long result = protect_patched_code(call);
    // The next cache call tests them. The janitor would run the code just as it is rewritten.
    if (state != nullptr) state->events.set(shut::hooks_suspect, true);
    return result;
  }
  return state != nullptr ? HookedCall{*state, call}.run() : run_in_place;
}

}  // namespace

Result<void> install_hooks() {
  set_interceptor(intercept);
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

}  // namespace pinyard::watch
