// The handles of pools and blocks.
#pragma once

#include <utility>

#include <pinyard/pool.hpp>

#include "api/c/edge.hpp"

namespace pinyard::c {

template <>
struct Behind<pinyard_pool> {
  using Owner = Pool;
};
template <>
struct Behind<pinyard_block> {
  using Owner = Block;
};

// Runs a call that empties the Block on success, and then ends its handle.
template <class Pass>
pinyard_status pass_on(pinyard_block** block, Pass pass) noexcept {
  return run([&]() -> Result<void> {
    PINYARD_TRY(require(block != nullptr ? *block : nullptr, "the block"));
    PINYARD_TRY(pass(owner(*block)));
    destroy(std::exchange(*block, nullptr));
    return {};
  });
}

}  // namespace pinyard::c
