// What the GPU tests do as an application would: they call the driver themselves. They run against
// the double, and in gpu-check against a real driver. A failed call throws.
#pragma once

#include <cuda.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include <pinyard/pinyard.hpp>

#include "base/arithmetic.hpp"
#include "cuda/double/control.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/results.hpp"

#define CU(call) ::pinyard::test::check_driver((call), #call)

#define NEEDS_DOUBLE() \
  if (!::pinyard::test::on_double()) GTEST_SKIP() << "it makes the driver double misbehave"
#define NEEDS_TWO_GPUS() \
  if (::pinyard::test::gpu_count() < 2) GTEST_SKIP() << "it needs two GPUs"
// For what only the double can tell.
#define EXPECT_ON_DOUBLE(...) EXPECT_TRUE(!::pinyard::test::on_double() || (__VA_ARGS__))

namespace pinyard::test {

void check_driver(CUresult code, const char* call);
bool on_double();

// Gives this process, and those it forks, GPUs of their own if the driver is the double.
class Card {
 public:
  Card();

 private:
  TempFolder folder_;
};

// A process cannot fork a usable child once CUDA has started, so each case needs a new process.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override;

 private:
  Card card_;
};

int gpu_count();
CUcontext use_gpu(int ordinal = 0);  // pushes its primary context
CUcontext create_context();          // and pushes it
CUcontext current_context();
void leave_context();
std::size_t free_gpu_bytes();

Buffer gpu_buffer(CUdeviceptr address, std::size_t size);  // on the current GPU
Buffer allocate(std::size_t size);
Buffer allocate_filled(std::size_t size, std::uint64_t seed);
Buffer allocate_managed(std::size_t size);
Buffer allocate_stream_ordered(std::size_t size);
void release(Buffer allocation);

// Virtual memory: `count` segments of the smallest size, side by side.
std::size_t segment_size();
Buffer allocate_virtual(std::size_t count, bool shareable = true);
void map_segment(CUdeviceptr address, bool shareable = true);
void unmap_segment(CUdeviceptr address);

// Through the driver alone.
void fill(Buffer gpu, std::uint64_t seed);
bool holds(Buffer gpu, std::uint64_t seed, std::size_t offset = 0, CUstream stream = nullptr);

CUstream create_stream();

// How a graph's capture ends, when another thread does `work` during it.
CUresult capture_beside(const std::function<void()>& work);

// Work that stays pending: a stream that fills a buffer only after finish().
class PendingFill {
 public:
  PendingFill(Buffer target, std::uint64_t seed, CUstream stream = create_stream());
  Stream stream() const { return {stream_}; }
  void finish() const;

 private:
  CUstream stream_;
  std::shared_ptr<std::atomic<bool>> released_ = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace pinyard::test
