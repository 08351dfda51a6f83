// Stream capture of the double: only which calls spoil one. It records nothing, and makes no graph.
#include <algorithm>
#include <string_view>

#include "state.hpp"

namespace cuda_double {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

// cuda.h does not list its "potentially unsafe" calls; these allocate, free or map.
constexpr std::string_view unsafe_calls[] = {"cuMemAlloc_v2", "cuMemFree_v2",
                                             "cuMemHostRegister_v2", "cuMemHostUnregister",
                                             "cuIpcCloseMemHandle"};

}  // namespace

bool spoils_capture(const char* function) {
  if (state().capture == Capture::none || thread_mode != CU_STREAM_CAPTURE_MODE_GLOBAL ||
      std::ranges::count(unsafe_calls, function) == 0) {
    return false;
  }
  state().capture = Capture::spoiled;
  return true;
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, Needs::init, [&] {
    std::swap(*mode, thread_mode);
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamBeginCapture(CUstream /*stream*/, CUstreamCaptureMode mode) {
  return call(__func__, Needs::init, [&] {
    if (mode != CU_STREAM_CAPTURE_MODE_GLOBAL || state().capture != Capture::none) {
      stop("it has only one capture at a time, in the global mode");
    }
    state().capture = Capture::running;
    return CUDA_SUCCESS;
  });
}

CUresult cuStreamEndCapture(CUstream /*stream*/, CUgraph* graph) {
  return call(__func__, Needs::init, [&] {
    *graph = nullptr;
    return std::exchange(state().capture, Capture::none) == Capture::running
               ? CUDA_SUCCESS
               : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
  });
}
