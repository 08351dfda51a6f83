#pragma once

#include "pool/member/membership.hpp"

namespace pinyard::pool {

// Gives it a serial and an id, if need be a dead member's. `path` serves where /proc does not.
Result<void> join(Membership& membership, std::string_view path);

}  // namespace pinyard::pool
