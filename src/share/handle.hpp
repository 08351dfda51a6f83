// The bytes that name an export. They hold all that a transfer needs, so the borrower asks the
// owner's table only whether the loan still lasts.
#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "component/mechanism.hpp"

namespace pinyard::share {

// A mechanism's place in the list in its owner's address.
using MechanismIndex = std::uint8_t;
inline constexpr std::size_t max_mechanisms = 16;

struct HandleFields {
  std::uint64_t endpoint = 0;
  std::uint64_t serial = 0;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint32_t slot = 0;
  std::int32_t device = 0;
  std::uint32_t access = 0;
  std::uint16_t carriers = 0;  // a bit for each MechanismIndex
  std::uint16_t memory = 0;
};
static_assert(std::has_unique_object_representations_v<HandleFields>);

// A checked handle. It borrows from the bytes that it was read from.
class Handle {
 public:
  static Result<Handle> read(Wire wire) noexcept;

  std::uint64_t endpoint() const noexcept { return fields_.endpoint; }
  component::ExportId id() const noexcept { return {fields_.serial, fields_.slot}; }
  Access access() const noexcept { return static_cast<Access>(fields_.access); }
  Buffer buffer() const noexcept {
    return {static_cast<Memory>(fields_.memory), fields_.address, fields_.size, fields_.device};
  }
  bool carried_by(MechanismIndex index) const noexcept {
    return (fields_.carriers >> index & 1U) != 0;
  }
  component::Loan loan(MechanismIndex index) const noexcept {
    return {buffer(), id(), payload_of(index)};
  }

 private:
  Wire payload_of(MechanismIndex index) const noexcept;

  HandleFields fields_;
  Wire payloads_;  // each is a MechanismIndex, a length of one byte, and that many bytes
};

class HandleWriter {
 public:
  HandleWriter(std::uint64_t endpoint, Buffer buffer, Access access) noexcept;

  // exhausted if the handle has no room for the payload.
  Result<void> add_carrier(MechanismIndex index, Wire payload);
  bool has_carrier() const noexcept { return fields_.carriers != 0; }

  std::vector<std::byte> finish(component::ExportId id);

 private:
  HandleFields fields_;
  std::vector<std::byte> payloads_;
};

}  // namespace pinyard::share
