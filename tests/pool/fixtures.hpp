// What the pool tests share.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <cstring>
#include <vector>

#include <pinyard/pool.hpp>

#include "base/arithmetic.hpp"
#include "base/sanitizers.hpp"
#include "pool/alloc/core.hpp"
#include "support/child.hpp"
#include "support/results.hpp"

namespace pinyard::test {

inline constexpr std::chrono::seconds long_wait{60};
inline constexpr std::chrono::seconds no_wait{0};

inline Pool shared_pool(std::size_t size = 64 * MiB, Heap heap = Heap::automatic) {
  return must(Pool::create({.size = size, .shared = true, .heap = heap}));
}

inline std::string heap_name(const testing::TestParamInfo<Heap>& each) {
  return each.param == Heap::slab ? "slab" : each.param == Heap::range ? "range" : "bump";
}

inline pool::Core& core_of(Pool& pool) { return pool::core_of(detail::PoolAccess::core(pool)); }

inline Pool attach_to(const Pool& pool) { return must(Pool::attach(pool.descriptor())); }

inline std::size_t offset_in(const Pool& pool, const Block& block) {
  return block.buffer().address() - pool.extent().address();
}

// A number in a block's first bytes.
inline void stamp(const Block& block, std::uint64_t number) {
  std::memcpy(block.buffer().writable_bytes().data(), &number, sizeof number);
}

inline std::uint64_t stamp_of(const Block& block) {
  std::uint64_t number = 0;
  std::memcpy(&number, block.buffer().bytes().data(), sizeof number);
  return number;
}

inline Block stamped(Pool& pool, std::uint64_t number, std::size_t size = 64) {
  Block block = must(pool.allocate(size));
  stamp(block, number);
  return block;
}

inline void send_stamped(Pool& pool, Sender& sender, std::uint64_t number, std::size_t size = 64) {
  Block block = stamped(pool, number, size);
  sender.send(block, long_wait).value();
}

// No byte was lost: the metadata is sound, nothing is in use, and one block can have it all.
inline testing::AssertionResult is_whole(Pool& pool) {
  if (auto sound = succeeded(pool.check()); !sound) return sound;
  const PoolStats stats = pool.stats();
  if (stats.used != 0) return testing::AssertionFailure() << stats.used << " bytes are in use";
  return succeeded(pool.allocate(stats.capacity));
}

}  // namespace pinyard::test
