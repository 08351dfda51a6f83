#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace pinyard::pool {

// SipHash-2-4 of 16 bytes.
constexpr std::uint64_t keyed_hash(const std::array<std::uint64_t, 2>& key, std::uint64_t first,
                                   std::uint64_t second) noexcept {
  std::uint64_t a = key[0] ^ 0x736f'6d65'7073'6575;
  std::uint64_t b = key[1] ^ 0x646f'7261'6e64'6f6d;
  std::uint64_t c = key[0] ^ 0x6c79'6765'6e65'7261;
  std::uint64_t d = key[1] ^ 0x7465'6462'7974'6573;
  const auto mix = [&](int rounds) {
    for (; rounds > 0; --rounds) {
      b = std::rotl(b, 13) ^ (a += b);
      d = std::rotl(d, 16) ^ (c += d);
      a = std::rotl(a, 32);
      b = std::rotl(b, 17) ^ (c += b);
      d = std::rotl(d, 21) ^ (a += d);
      c = std::rotl(c, 32);
    }
  };
  for (const std::uint64_t word : {first, second, std::uint64_t{16} << 56}) {
    d ^= word;
    mix(2);
    a ^= word;
  }
  c ^= 0xff;
  mix(4);
  return a ^ b ^ c ^ d;
}

// The published test vector for this length.
static_assert(keyed_hash({0x0706'0504'0302'0100, 0x0f0e'0d0c'0b0a'0908}, 0x0706'0504'0302'0100,
                         0x0f0e'0d0c'0b0a'0908) == 0x3f2a'cc7f'57c2'9bdb);

}  // namespace pinyard::pool
