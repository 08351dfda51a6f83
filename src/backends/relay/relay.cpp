// The relay: two copies, but it works wherever a socket does.
#include "backends/mechanisms.hpp"
#include "backends/relay/ring.hpp"
#include "base/lifetime.hpp"

namespace pinyard::backends {
namespace {

class RelayExporter final : public component::Exporter {
  bool carries(Buffer buffer) const noexcept override {
    return buffer.memory() == Memory::host || buffer.memory() == Memory::mmio;
  }
  Result<std::unique_ptr<component::Proxy>> make_proxy() override { return relay::make_proxy(); }
};

class RelayMechanism final : public component::Mechanism {
 public:
  RelayMechanism() noexcept
      : Mechanism{{.name = "relay", .priority = 10, .checkpoint_ready = true},
                  {.writes = component::Writes::by_owner}} {}

  Result<std::unique_ptr<component::Exporter>> make_exporter(component::Subscribers&) override {
    return std::make_unique<RelayExporter>();
  }
  Result<std::unique_ptr<component::Link>> connect(component::Remote& owner) override {
    return relay::make_link(owner);
  }
};

}  // namespace

component::Mechanism& relay_mechanism() noexcept { return immortal<RelayMechanism>(); }

}  // namespace pinyard::backends
