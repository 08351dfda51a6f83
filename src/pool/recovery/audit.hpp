// Checks that a pool's metadata agrees with itself. Writes nothing, and allows for members that
// allocate, free, send and receive meanwhile, or died doing so.
#pragma once

#include "pool/format/metadata.hpp"

namespace pinyard::pool {

// What is derived from the chain may be out of date while a dead member has the lock.
enum class Derived : std::uint8_t { checked, ignored };

// The caller has the lock.
Result<void> audit(const Metadata& metadata, Derived derived) noexcept;

// Without the lock. busy: live members had it at each attempt.
Result<void> audit_from_outside(const Metadata& metadata, int file, int attempts) noexcept;

}  // namespace pinyard::pool
