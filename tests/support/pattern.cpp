#include "support/pattern.hpp"

#include <algorithm>
#include <cstring>

namespace pinyard::test {
namespace {

constexpr std::size_t pattern_words = 512;

// Calls visit(position, expected, size) for each piece, while it returns true.
template <class Visitor>
bool each_pattern_piece(std::size_t size, std::uint64_t seed, std::size_t offset, Visitor visit) {
  std::uint64_t words[pattern_words];
  for (std::size_t done = 0; done < size;) {
    const std::size_t first = (offset + done) / 8;
    const std::size_t skip = (offset + done) % 8;
    const std::size_t piece = std::min(size - done, sizeof words - skip);
    for (std::size_t i = 0; i < (skip + piece + 7) / 8; ++i) {
      const std::uint64_t word = (first + i + 1) * 0x9e3779b97f4a7c15 + seed * 0xd1b54a32d192ed03;
      words[i] = word ^ (word >> 29);
    }
    if (!visit(done, reinterpret_cast<const std::byte*>(words) + skip, piece)) return false;
    done += piece;
  }
  return true;
}

}  // namespace

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed, std::size_t offset) {
  each_pattern_piece(bytes.size(), seed, offset, [&](auto at, auto* expected, auto size) {
    std::memcpy(bytes.data() + at, expected, size);
    return true;
  });
}

bool has_pattern(std::span<const std::byte> bytes, std::uint64_t seed, std::size_t offset) {
  return each_pattern_piece(bytes.size(), seed, offset, [&](auto at, auto* expected, auto size) {
    return std::memcmp(bytes.data() + at, expected, size) == 0;
  });
}

}  // namespace pinyard::test
