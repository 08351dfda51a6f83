// The `cuda` mechanism: GPU memory, by CUDA's interprocess handles or by descriptor.
#include "backends/cuda/components.hpp"
#include "backends/cuda/driver.hpp"
#include "backends/cuda/exporter.hpp"
#include "backends/cuda/link.hpp"
#include "base/lifetime.hpp"

namespace pinyard::cuda {
namespace {

class CudaMechanism final : public component::Mechanism {
 public:
  // Reads take leases too: memory must not be freed while an import of it is open.
  CudaMechanism() noexcept
      : Mechanism{description, {.leases_reads = true, .any_local_memory = true}} {}

  Result<void> query() override { return load_driver(); }

  Result<std::unique_ptr<component::Exporter>> make_exporter(
      component::Subscribers& subscribers) override {
    return cuda::make_exporter(subscribers);
  }

  Result<std::unique_ptr<component::Link>> connect(component::Remote& owner) override {
    return make_link(owner);
  }
};

}  // namespace

component::Mechanism& mechanism() { return immortal<CudaMechanism>(); }

}  // namespace pinyard::cuda
