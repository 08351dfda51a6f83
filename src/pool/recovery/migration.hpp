// Brings a file of an older format to the present one, in place.
#pragma once

#include "pool/backing/storage.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {

// On each side of the last serial that a member of the older format drew. Such a process
// tries 2^15 serials before it gives up.
inline constexpr Serial serials_barred = 1 << 20;

// The pool has passed its audit. Afterwards `storage` maps a file of the present format, whichever
// process made it so. busy: a member of an older release is alive.
//
// A process of that release may have read the version, and be about to join. It cannot while the
// descriptor that is returned stays open.
Result<os::UnsharedDescriptor> migrate(Storage& storage, const Metadata& old,
                                       std::string_view path);

}  // namespace pinyard::pool
