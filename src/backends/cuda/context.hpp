// GPUs and their contexts. Everything here but start_driver() needs that to have succeeded.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "backends/cuda/driver.hpp"

namespace pinyard::cuda {

inline constexpr int max_gpus = 64;

// Names a GPU in every process, whatever CUDA_VISIBLE_DEVICES makes its ordinal.
using Uuid = std::array<char, 16>;

struct Gpu {
  CUdevice handle = 0;
  Uuid uuid = {};
  std::size_t bytes = 0;
};

// Loads and initialises the driver; cheap once it has. May throw std::bad_alloc.
Result<void> start_driver();

std::span<const Gpu> gpus() noexcept;  // by ordinal
std::optional<int> ordinal_of(const Uuid& uuid) noexcept;
std::optional<int> current_gpu() noexcept;

// A context that the application may destroy or reset at any time, and with it all that was made
// in it. The id tells it from a later one with the same handle.
struct Context {
  CUcontext handle = nullptr;
  unsigned long long id = 0;

  static Result<Context> of(CUcontext handle) noexcept;
  // Only for a primary context, whose handle stays valid. False once the driver has shut down.
  bool alive() const noexcept;
};

// Stays retained for the rest of the process, because making one takes a large part of a second.
Result<Context> primary_context(int gpu) noexcept;

// The context that a stream belongs to. A default stream on a thread without a current context is
// taken to be that of the GPU's primary context.
Result<Context> context_of(CUstream stream, int gpu) noexcept;

// Waits for the current context's legacy stream, and for this thread's own in it.
Result<void> finish_default_streams() noexcept;

// From now on the current context's blocking copies end before they return, and earlier ones have.
Result<void> make_copies_synchronous() noexcept;

// Makes a context current, and then leaves the thread's contexts as it found them.
class [[nodiscard]] ContextScope {
 public:
  static Result<ContextScope> enter(CUcontext context) noexcept;
  static Result<ContextScope> enter_primary(int gpu) noexcept;
  // For calls that work in any context: the current one, else `owner`, else the GPU's primary one.
  static Result<ContextScope> enter_any(CUcontext owner, int gpu) noexcept;

  ContextScope(ContextScope&& other) noexcept : pushed_{std::exchange(other.pushed_, false)} {}
  ~ContextScope();

 private:
  explicit ContextScope(bool pushed) noexcept : pushed_{pushed} {}

  bool pushed_;
};

// Clean-up runs at times that the application does not choose. Without this it could spoil a graph
// that another thread is capturing.
class [[nodiscard]] OutsideCapture {
 public:
  OutsideCapture() noexcept { cu().cuThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { cu().cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace pinyard::cuda
