// The components of the CUDA back end. In a build without cuda.h they only say so.
#pragma once

#include "component/device.hpp"
#include "component/mechanism.hpp"

namespace pinyard::cuda {

inline constexpr component::Description description{
    .name = "cuda", .priority = 80, .checkpoint_ready = true};

constexpr bool is_cuda(Memory memory) noexcept {
  return memory == Memory::cuda || memory == Memory::cuda_managed;
}

component::DeviceDriver& device_driver();
component::Mechanism& mechanism();

}  // namespace pinyard::cuda
