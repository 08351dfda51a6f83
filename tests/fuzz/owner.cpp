#include "fuzz/owner.hpp"

namespace pinyard::fuzz {

TestOwner::TestOwner(std::string_view mechanisms)
    : pool_{Pool::create({.size = 4 * arena_size, .shared = true}).value()},
      arena_{pool_.allocate(arena_size).value()},
      endpoint_{Endpoint::create({.mechanisms = mechanisms}).value()},
      parsed_{share::Address::read(address()).value()} {
  const std::span<std::byte> arena = arena_.buffer().writable_bytes();
  std::ranges::fill(arena, private_byte);
  constexpr Access both = Access::remote_read | Access::remote_write;
  constexpr std::array rights{Access::remote_read, both, Access::remote_write, both};
  for (std::size_t index = 0; index < loans_.size(); ++index) {
    RemoteBuffer& loan = loans_[index];
    loan.bytes = arena.subspan(1 + 4000 * index, 200 + 1000 * index);
    for (std::size_t at = 0; at < loan.bytes.size(); ++at) {
      loan.bytes[at] = static_cast<std::byte>((at + 31 * index) % 127);
    }
    loan.access = rights[index];
    loan.lent = endpoint_.share(loan.bytes, loan.access).value();
    loan.handle = copy_of(loan.lent.handle());
    loan.id = share::Handle::read(loan.handle).value().id();
  }
  loans_.back().lent.reset();
  std::ranges::fill(loans_.back().bytes, private_byte);
  expected_ = copy_of(arena);
}

share::MechanismIndex TestOwner::index_of(std::string_view mechanism) const {
  share::MechanismIndex index = 0;
  while (parsed_.mechanisms.at(index) != mechanism) ++index;
  return index;
}

const TestOwner::RemoteBuffer* TestOwner::lasting(component::ExportId id) const {
  for (const RemoteBuffer& loan : loans_) {
    if (loan.lent && loan.id.serial == id.serial && loan.id.slot == id.slot) return &loan;
  }
  return nullptr;
}

void TestOwner::require_intact() {
  const Wire arena = arena_.buffer().bytes();
  for (const RemoteBuffer& loan : loans_) {
    if (!loan.lent || !allows(loan.access, Access::remote_write)) continue;
    std::memcpy(loan.bytes.data(), &expected_[loan.bytes.data() - arena.data()], loan.bytes.size());
  }
  REQUIRE(std::memcmp(arena.data(), expected_.data(), arena_size) == 0);
}

}  // namespace pinyard::fuzz
