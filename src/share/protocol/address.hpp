// The bytes that let a process connect to an endpoint.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include <pinyard/buffer.hpp>

namespace pinyard::share {

struct Secret {
  static Secret random() noexcept;

  Wire bytes() const noexcept { return std::as_bytes(std::span{words}); }
  bool matches(Wire offered) const noexcept;  // takes the same time wherever they differ

  std::array<std::uint64_t, 2> words{};
};

struct Address {
  static Result<Address> read(Wire wire);
  Result<std::vector<std::byte>> write() const;

  std::uint64_t endpoint = 0;  // as in its handles
  std::uint64_t process = 0;   // the nonce of the owner's identity
  Secret peer_secret;          // shows the owner that a caller has this address
  Secret owner_secret;         // shows a caller that the socket is still the owner's
  std::string socket;
  std::vector<std::string> mechanisms;  // their names, by MechanismIndex
};

}  // namespace pinyard::share
