// Messages whose parts have consecutive stamps.
#pragma once

#include <span>
#include <vector>

#include "pool/fixtures.hpp"

namespace pinyard::test {

inline std::vector<Block> stamped_parts(Pool& pool, std::uint64_t first, std::size_t count) {
  std::vector<Block> parts(count);
  for (Block& part : parts) part = stamped(pool, first++);
  return parts;
}

inline void send_parts(Pool& pool, Sender& sender, std::uint64_t first, std::size_t count) {
  std::vector<Block> parts = stamped_parts(pool, first, count);
  must(sender.send(parts, long_wait));
}

inline testing::AssertionResult has_stamps(std::span<const Block> parts, std::uint64_t first,
                                           std::size_t count) {
  if (parts.size() != count) return testing::AssertionFailure() << parts.size() << " parts";
  for (const Block& part : parts) {
    if (stamp_of(part) != first++) return testing::AssertionFailure() << "stamp " << stamp_of(part);
  }
  return testing::AssertionSuccess();
}

}  // namespace pinyard::test
