// Takes the back end's place in a build without cuda.h, so that users are told why it is off.
#include "backends/cuda/components.hpp"
#include "base/lifetime.hpp"

namespace pinyard::cuda {
namespace {

using namespace component;

Error absent() noexcept {
  return Error::literal(Errc::unsupported, "pinyard was built without CUDA: " PINYARD_CUDA_MISSING);
}

class AbsentDriver final : public DeviceDriver {
 public:
  AbsentDriver() noexcept : DeviceDriver{description} {}

  Result<void> query() override { return absent(); }
  bool serves(Memory memory) const noexcept override { return is_cuda(memory); }
  Result<std::optional<Buffer>> classify(Range) override { return std::optional<Buffer>{}; }
  Result<DeviceAllocation> allocation_around(Buffer) override { return absent(); }
  Result<void> prepare_for_dma(const DeviceAllocation&) override { return absent(); }
  Result<DmaBuf> dma_buf(Buffer) override { return absent(); }
  Result<Buffer> allocate(Memory, int, std::size_t) override { return absent(); }
  void free(Buffer) noexcept override {}
  Result<void> copy(Buffer, Buffer) override { return absent(); }
};

class AbsentMechanism final : public Mechanism {
 public:
  AbsentMechanism() noexcept : Mechanism{description} {}

  Result<void> query() override { return absent(); }
  Result<std::unique_ptr<Exporter>> make_exporter(Subscribers&) override { return absent(); }
  Result<std::unique_ptr<Link>> connect(Remote&) override { return absent(); }
};

}  // namespace

DeviceDriver& device_driver() { return immortal<AbsentDriver>(); }

Mechanism& mechanism() { return immortal<AbsentMechanism>(); }

}  // namespace pinyard::cuda
