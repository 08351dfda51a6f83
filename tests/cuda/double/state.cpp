// The double's frame: initialisation, the wrapper of every entry point, and the tests' controls.
#include "state.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <random>
#include <string>

namespace cuda_double {
namespace {

struct Fault {
  CUresult code = CUDA_SUCCESS;
  int times = 0;
};

struct Frame {
  std::mutex mutex;
  std::atomic<pid_t> initialized_in = 0;
  bool unloaded = false;
  std::size_t all_calls = 0;
  std::map<std::string, std::size_t> calls;
  std::map<std::string, Fault> faults;
  State state;
};

// Never destroyed: streams may still run at exit.
Frame& frame() {
  static auto* const instance = new Frame;
  return *instance;
}

CUresult check_needs(Needs needs) {
  if (needs != Needs::nothing && frame().initialized_in == 0) {
    return CUDA_ERROR_NOT_INITIALIZED;
  }
  if (needs != Needs::context) {
    return CUDA_SUCCESS;
  }
  if (current_context() == nullptr) {
    return CUDA_ERROR_INVALID_CONTEXT;
  }
  return current_context()->id == 0 ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
}

}  // namespace

State& state() { return frame().state; }

CUresult call(const char* function, Needs needs, const std::function<CUresult()>& body) {
  // Before the lock, which a forked child may have inherited from another thread.
  if (const pid_t owner = frame().initialized_in; owner != 0 && owner != getpid()) {
    return CUDA_ERROR_NOT_INITIALIZED;
  }
  const std::lock_guard lock(frame().mutex);
  if (frame().unloaded) {
    stop("called after it was unloaded");
  }
  ++frame().all_calls;
  ++frame().calls[function];
  if (Fault& fault = frame().faults[function]; fault.times > 0) {
    --fault.times;
    return fault.code;
  }
  if (spoils_capture(function)) {
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  }
  const CUresult ready = check_needs(needs);
  return ready == CUDA_SUCCESS ? body() : ready;
}

std::size_t calls(const char* function) {
  const std::lock_guard lock(frame().mutex);
  return function == nullptr ? frame().all_calls : frame().calls[function];
}

void fail(const char* function, CUresult code, int times) {
  const std::lock_guard lock(frame().mutex);
  frame().faults[function] = {code, times};
}

std::size_t open_imports() {
  const std::lock_guard lock(frame().mutex);
  return static_cast<std::size_t>(std::ranges::count_if(
      state().regions, [](const auto& entry) { return entry.second.exporter.opens > 0; }));
}

void forbid_peer_access() {
  const std::lock_guard lock(frame().mutex);
  state().peer_access = false;
}

void deny_legacy_ipc_capability() {
  const std::lock_guard lock(frame().mutex);
  state().reports_legacy_ipc = false;
}

void unload() {
  const std::lock_guard lock(frame().mutex);
  frame().unloaded = true;
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuInit(unsigned flags) {
  return call(__func__, Needs::nothing, [&] {
    if (flags != 0) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (!card_present()) {
      return CUDA_ERROR_NO_DEVICE;
    }
    if (frame().initialized_in.exchange(getpid()) == 0) {
      std::random_device random;
      state().process = std::uniform_int_distribution<std::uint64_t>(1)(random);
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
#define NAMED(code) \
  { code, #code }
  static constexpr std::pair<CUresult, const char*> names[] = {
      NAMED(CUDA_SUCCESS),
      NAMED(CUDA_ERROR_INVALID_VALUE),
      NAMED(CUDA_ERROR_OUT_OF_MEMORY),
      NAMED(CUDA_ERROR_NOT_INITIALIZED),
      NAMED(CUDA_ERROR_DEINITIALIZED),
      NAMED(CUDA_ERROR_STUB_LIBRARY),
      NAMED(CUDA_ERROR_NO_DEVICE),
      NAMED(CUDA_ERROR_INVALID_DEVICE),
      NAMED(CUDA_ERROR_INVALID_CONTEXT),
      NAMED(CUDA_ERROR_MAP_FAILED),
      NAMED(CUDA_ERROR_ALREADY_MAPPED),
      NAMED(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED),
      NAMED(CUDA_ERROR_INVALID_HANDLE),
      NAMED(CUDA_ERROR_NOT_FOUND),
      NAMED(CUDA_ERROR_NOT_READY),
      NAMED(CUDA_ERROR_CONTEXT_IS_DESTROYED),
      NAMED(CUDA_ERROR_TOO_MANY_PEERS),
      NAMED(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED),
      NAMED(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED),
      NAMED(CUDA_ERROR_NOT_PERMITTED),
      NAMED(CUDA_ERROR_NOT_SUPPORTED),
  };
#undef NAMED
  const auto* found = std::ranges::find(names, error, &std::pair<CUresult, const char*>::first);
  *name = found == std::end(names) ? nullptr : found->second;
  return *name == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

// The names from before CUDA 3.2 still resolve in a real driver, and then refuse every context.
extern "C" CUresult unversioned_alloc(unsigned*, unsigned) __asm__("cuMemAlloc");
extern "C" CUresult unversioned_free(unsigned) __asm__("cuMemFree");

CUresult unversioned_alloc(unsigned* /*address*/, unsigned /*size*/) {
  return call("cuMemAlloc", Needs::init, [] { return CUDA_ERROR_INVALID_CONTEXT; });
}

CUresult unversioned_free(unsigned /*address*/) {
  return call("cuMemFree", Needs::init, [] { return CUDA_ERROR_INVALID_CONTEXT; });
}
