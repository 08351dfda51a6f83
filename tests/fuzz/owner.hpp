// An endpoint that lends parts of one block of a shared pool, with private bytes around each.
#pragma once

#include <array>

#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

#include "fuzz/target.hpp"
#include "share/protocol/address.hpp"
#include "share/protocol/handle.hpp"

namespace pinyard::fuzz {

class TestOwner {
 public:
  static constexpr std::size_t arena_size = 16384;
  static constexpr std::byte private_byte{0xee};  // every byte outside the loans, and none inside

  struct RemoteBuffer {
    std::span<std::byte> bytes;
    Access access;
    Export lent;  // empty once the loan has ended
    Bytes handle;
    component::ExportId id;
  };

  explicit TestOwner(std::string_view mechanisms);

  Wire address() const { return endpoint_.address(); }
  const share::Address& parsed_address() const { return parsed_; }
  share::MechanismIndex index_of(std::string_view mechanism) const;
  const std::array<RemoteBuffer, 4>& loans() const { return loans_; }
  const RemoteBuffer* lasting(component::ExportId id) const;  // null if there is no such loan

  // Nothing has changed, except in loans that allow writing.
  void require_intact();

 private:
  Pool pool_;
  Block arena_;
  Endpoint endpoint_;
  share::Address parsed_;
  std::array<RemoteBuffer, 4> loans_;
  Bytes expected_;
};

}  // namespace pinyard::fuzz
