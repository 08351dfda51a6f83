// Who this process is.
#pragma once

#include <cstdint>

namespace pinyard::os {

struct Identity {
  std::uint64_t nonce = 0;          // random, never 0: tells apart processes that shared a pid
  std::uint64_t boot = 0;           // of this run of the kernel; 0 if unknown
  std::uint64_t pid_namespace = 0;  // in which `pid` means this process; 0 if unknown
  std::int32_t pid = 0;

  bool operator==(const Identity&) const = default;
};

// A forked child has its own. May throw std::bad_alloc.
Identity identity();

// After a restart from a checkpoint: the next identity() is a new one.
void forget_identity() noexcept;

// Whether `other.pid` means that process to us as well, if it still lives.
bool shares_pids_with(const Identity& other);

// From the kernel's generator; fit for secrets.
std::uint64_t random_word() noexcept;

}  // namespace pinyard::os
