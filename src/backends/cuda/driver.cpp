#include "backends/cuda/driver.hpp"

#include <string>
#include <tuple>

#include "os/fork.hpp"
#include "os/library.hpp"
#include "settings/cuda.hpp"

namespace pinyard::cuda {
namespace {

Result<void> bind_functions(const os::Library& library, Driver& driver) noexcept {
#define PINYARD_CUDA_SYMBOL(versioned) #versioned
#define PINYARD_CUDA_BIND(function) \
  if (bound) bound = library.bind(driver.function.pointer, PINYARD_CUDA_SYMBOL(function));
  Result<void> bound;
  PINYARD_CUDA_FUNCTIONS(PINYARD_CUDA_BIND)
  return bound;
#undef PINYARD_CUDA_BIND
#undef PINYARD_CUDA_SYMBOL
}

Result<void> open_driver(Driver& driver) {
  const auto library = os::Library::open(std::string{settings::cuda_library.get()}.c_str());
  if (!library) {
    return fail(Errc::unsupported, "there is no CUDA driver (", library.error().message(),
                "); install NVIDIA's, or name it in the setting cuda.library before first use");
  }
  if (const auto bound = bind_functions(*library, driver); !bound) {
    return with_context(bound.error(), "pinyard needs the driver of CUDA 12.0 or later");
  }
  std::ignore = library->bind(driver.cuCtxSetFlags.pointer, "cuCtxSetFlags");
  int version = 0;
  if (driver.cuDriverGetVersion(&version) == CUDA_ERROR_STUB_LIBRARY) {
    return fail_native(Errc::unsupported, CUDA_ERROR_STUB_LIBRARY,
                       "the CUDA library that was found is the toolkit's stub; take its folder "
                       "out of LD_LIBRARY_PATH, and install NVIDIA's driver");
  }
  return {};
}

struct LoadedDriver {
  Driver functions;
  const Result<void> outcome = open_driver(functions);
};

constinit os::PerProcess<LoadedDriver> loaded_driver;

Errc errc_of_driver(CUresult code) noexcept {
  switch (code) {
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
    case CUDA_ERROR_NOT_FOUND: return Errc::invalid;
    case CUDA_ERROR_OUT_OF_MEMORY: return Errc::exhausted;
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_PEER_ACCESS_UNSUPPORTED:
    case CUDA_ERROR_TOO_MANY_PEERS:
    case CUDA_ERROR_NOT_SUPPORTED: return Errc::unsupported;
    case CUDA_ERROR_NOT_PERMITTED: return Errc::denied;
    case CUDA_ERROR_ALREADY_MAPPED: return Errc::busy;
    default: return Errc::system;
  }
}

}  // namespace

const Result<void>& load_driver() { return loaded_driver->outcome; }

const Driver& cu() noexcept { return loaded_driver.existing()->functions; }

Error make_driver_error(CUresult code, std::initializer_list<Part> parts) noexcept {
  const char* name = nullptr;
  if (cu().cuGetErrorName(code, &name) != CUDA_SUCCESS) name = "an unknown CUDA error";
  const int number = static_cast<int>(code);
  return fail_native(errc_of_driver(code), number, Message{parts}.view(), ": ", name, " (", number,
                     ")");
}

}  // namespace pinyard::cuda
