// Keeps a dead member's blocks until its reads can no longer land in them.
//
// The kernel ends a dead process's io_uring in the background, and a device goes on writing into
// the pages of each direct read that it was given. Nothing tells when that is over. But the kernel
// counts what each disk has in flight, and those reads are over once every count has been seen at
// zero. Where the counts do not cover everything, or never reach zero, a margin of time takes their
// place.
#pragma once

#include "pool/member/membership.hpp"

namespace pinyard::pool {

// Of these dead members, those whose blocks may not be reused yet. Never waits.
MemberSet with_late_reads(const Membership& self, const MemberSet& dead) noexcept;

// Waits until there are none, which takes the setting pool.margin_ms at most.
void await_late_reads(const Membership& self, MemberSet dead) noexcept;

}  // namespace pinyard::pool
