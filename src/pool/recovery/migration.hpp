// Brings a file of format 1 to format 2, in place.
#pragma once

#include "pool/backing/storage.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {

// On each side of the last serial that a member of format 1 drew.
inline constexpr Serial serials_barred = 1 << 14;

// The pool has passed its audit. Afterwards `storage` maps a file of format 2, whichever process
// made it so. busy: a member of the first release is alive.
//
// A process of that release may have read the version, and be about to join. It cannot while the
// descriptor that is returned stays open.
Result<os::UnsharedDescriptor> migrate(Storage& storage, const Metadata& old,
                                       std::string_view path);

}  // namespace pinyard::pool
