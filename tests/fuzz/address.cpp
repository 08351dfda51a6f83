// Endpoint addresses: only one with both secrets connects, and its peer reads the right bytes.
#include "fuzz/owner.hpp"

namespace pinyard::fuzz {
namespace {

class AddressTarget final : public Target {
 public:
  void run(Input& input) override {
    const Bytes bytes = input.edited_wire(reshaped(input), max_address_size);
    auto address = share::Address::read(bytes);
    if (bytes.size() > max_address_size) REQUIRE(failed_as(address, Errc::invalid));
    if (!address) {
      REQUIRE(failed_as(borrower_.connect(bytes), address.error().code()));
      return;
    }
    REQUIRE(address->write().value() == bytes);
    address->socket = real_.socket;
    if (const auto confined = address->write()) connect(*address, *confined);
  }

 private:
  // Edits of single bytes would seldom make a list that parses.
  Bytes reshaped(Input& input) const {
    share::Address address = real_;
    for (std::size_t changes = input.below(20); changes > 0; --changes) {
      address.mechanisms.resize(std::min(address.mechanisms.size(), share::max_mechanisms - 1));
      const auto at = static_cast<std::ptrdiff_t>(input.below(address.mechanisms.size() + 1));
      address.mechanisms.insert(address.mechanisms.begin() + at, input.one_of(real_.mechanisms));
      if (input.flag()) address.mechanisms.pop_back();
    }
    return address.write().value();
  }

  void connect(const share::Address& address, Wire bytes) {
    auto peer = borrower_.connect(bytes);
    const bool genuine = address.endpoint == real_.endpoint &&
                         address.peer_secret.words == real_.peer_secret.words &&
                         address.owner_secret.words == real_.owner_secret.words;
    REQUIRE(peer || failed_as(peer, Errc::unsupported) ? genuine : !genuine);
    const TestOwner::RemoteBuffer& loan = owner_.loans().front();
    Bytes seen(loan.bytes.size());
    if (peer && peer->read(loan.handle, 0, seen)) {
      REQUIRE(std::ranges::equal(seen, loan.bytes));
    } else {
      REQUIRE(!std::ranges::equal(bytes, owner_.address()));
    }
  }

  TestOwner owner_{"mapped,cma,relay"};
  const share::Address& real_ = owner_.parsed_address();
  Endpoint borrower_ = Endpoint::create({.mechanisms = "mapped,cma,relay"}).value();
};

}  // namespace

std::unique_ptr<Target> address_target() { return std::make_unique<AddressTarget>(); }

}  // namespace pinyard::fuzz
