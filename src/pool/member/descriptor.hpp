// What Pool::descriptor() says, and how to open_file it to the pool's file.
#pragma once

#include <string>
#include <vector>

#include "pool/member/membership.hpp"

namespace pinyard::pool {

struct DescriptorFields {
  PoolId id = {};
  Secret secret = {};
  std::int32_t pid = 0;  // of the member who wrote them, and its descriptor of the file
  std::int32_t fd = -1;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::string path = {};

  static DescriptorFields to(const Membership& membership, std::string_view path);
  static Result<DescriptorFields> decode(Wire wire);
  [[nodiscard]] std::vector<std::byte> encode() const;

  // The caller checks the id in the file that it gets.
  [[nodiscard]] Result<os::Descriptor> open_file() const;
};

}  // namespace pinyard::pool
