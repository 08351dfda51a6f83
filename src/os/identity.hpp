// Who this process is.
#pragma once

#include <cstdint>

namespace pinyard::os {

struct Identity {
  std::uint64_t nonce = 0;  // random, never 0: tells apart processes that shared a pid
};

// A forked child has its own. May throw std::bad_alloc.
Identity identity();

// After a restart from a checkpoint: the next identity() is a new one.
void forget_identity() noexcept;

// From the kernel's generator; fit for secrets.
std::uint64_t random_word() noexcept;

}  // namespace pinyard::os
