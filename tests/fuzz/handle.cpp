// Export handles, forged ones included: `relay` stays within a lasting loan and its access, and
// `mapped` within the pool. The other mechanisms promise no bounds to a forger.
#include "fuzz/owner.hpp"
#include "pool/shared_region.hpp"

namespace pinyard::fuzz {
namespace {

class HandleTarget final : public Target {
 public:
  void run(Input& input) override {
    const TestOwner::RemoteBuffer& model = input.one_of(owner_.loans());
    const Bytes wire = forged(model.handle, input);
    const auto handle = share::Handle::read(wire);
    if (wire.size() > max_handle_size) REQUIRE(failed_as(handle, Errc::invalid));
    const bool genuine = wire == model.handle && model.lent;

    do {
      std::size_t offset = 0;
      input.edit_number(std::as_writable_bytes(std::span{&offset, 1}));
      Bytes local(1 + input.below(4096));
      const std::size_t verb = input.below(4);
      const bool done = verb == 0   ? relay_read(wire, offset, local)
                        : verb == 1 ? relay_write(wire, offset, local)
                        : verb == 2 ? mapped_read(wire, offset, local)
                                    : map(wire);
      const Access needed = verb == 1 ? Access::remote_write : Access::remote_read;
      const bool inside = verb == 3 || fits(offset, local.size(), model.bytes.size());
      if (genuine) REQUIRE(done == (inside && allows(model.access, needed)));
      if (done) REQUIRE(handle && handle->endpoint() == owner_.parsed_address().endpoint);
      owner_.require_intact();
    } while (!input.empty());
  }

  std::size_t longest_input() const override { return 160; }

 private:
  static Bytes forged(Wire valid, Input& input) {
    Bytes bytes = copy_of(valid);
    input.edit(bytes, max_handle_size);
    if (input.below(16) != 15 && bytes.size() >= 8 + sizeof(share::HandleFields) &&
        bytes.size() % 8 == 0) {
      share::Handle::seal(bytes);
    }
    return copy_of(bytes);
  }

  // The bytes that the owner should let this handle reach. Null for the endpoint's own probe.
  const std::byte* lent_bytes(Wire wire, std::size_t offset, std::size_t size, Access needed) {
    const component::ExportId id = share::Handle::unchecked_id(wire);
    if (id.slot == 0 && needed == Access::remote_read && fits(offset, size, 16)) return nullptr;
    const TestOwner::RemoteBuffer* loan = owner_.lasting(id);
    REQUIRE(loan != nullptr && allows(loan->access, needed));
    REQUIRE(fits(offset, size, loan->bytes.size()));
    return &loan->bytes[offset];
  }

  bool relay_read(Wire wire, std::size_t offset, Bytes& local) {
    if (!relay_.read(wire, offset, local)) return false;
    const std::byte* lent = lent_bytes(wire, offset, local.size(), Access::remote_read);
    REQUIRE(lent == nullptr || std::memcmp(lent, local.data(), local.size()) == 0);
    return true;
  }

  bool relay_write(Wire wire, std::size_t offset, Bytes& local) {
    std::memset(local.data(), 0xaa, local.size());
    if (!relay_.write(wire, offset, local)) return false;
    const std::byte* lent = lent_bytes(wire, offset, local.size(), Access::remote_write);
    REQUIRE(std::memcmp(lent, local.data(), local.size()) == 0);
    return true;
  }

  // `seen` came from this offset in the buffer that the handle describes.
  void require_pool_bytes(Wire wire, std::size_t offset, Wire seen) const {
    const component::RemoteBuffer loan =
        share::Handle::read(wire).value().exported(owner_.index_of("mapped"));
    const std::uint64_t stated_base = Input{loan.payload.subspan(8)}.number(8);
    const std::uint64_t start = loan.buffer.address() - stated_base + offset;
    REQUIRE(fits(start, seen.size(), region_->size));
    const auto* expected = reinterpret_cast<const std::byte*>(region_->base + start);
    REQUIRE(seen.empty() || std::memcmp(expected, seen.data(), seen.size()) == 0);
  }

  bool mapped_read(Wire wire, std::size_t offset, Bytes& local) {
    if (!mapped_.read(wire, offset, local)) return false;
    require_pool_bytes(wire, offset, local);
    return true;
  }

  bool map(Wire wire) {
    const auto view = mapped_.map(wire, Access::remote_read);
    if (!view) return false;
    REQUIRE(!view->stale() && mapped_.mechanism(wire).value() == "mapped");
    const Buffer buffer = view->buffer();
    require_pool_bytes(wire, 0, {reinterpret_cast<std::byte*>(buffer.address()), buffer.size()});
    return true;
  }

  Peer connect_by(std::string_view mechanism) const {
    return Endpoint::create({.mechanisms = mechanism}).value().connect(owner_.address()).value();
  }

  TestOwner owner_{"mapped,relay"};
  const std::shared_ptr<const pool::SharedRegion> region_ =
      pool::find_shared_region(Buffer{owner_.loans().front().bytes}.address(), 1);
  Peer relay_ = connect_by("relay");
  Peer mapped_ = connect_by("mapped");
};

}  // namespace

std::unique_ptr<Target> handle_target() { return std::make_unique<HandleTarget>(); }

}  // namespace pinyard::fuzz
