// What a pool needs from the watcher. A pool knows when its pages go, so they need no watching.
#pragma once

#include <pinyard/result.hpp>

#include "base/range.hpp"

namespace pinyard::watch {

// The calls come in pairs with equal ranges, which lie inside the vouched range and may overlap
// other pairs. They run one at a time under a lock of the whole process, so they never wait, and
// never call back into this room.
class Voucher {
 public:
  virtual void pinned(Range pages) noexcept = 0;    // before a registrar pins them
  virtual void unpinned(Range pages) noexcept = 0;  // after it has let go
  // Asked after pinned(), again and again, until the registrar may go ahead.
  virtual bool delays_pins() noexcept { return false; }

 protected:
  ~Voucher() = default;
};

// Promises that these whole pages stay in place while they are pinned, until withdraw(). Fails
// with Errc::busy if some of them are vouched for already. A forked child inherits no promise.
Result<void> vouch(Range pages, Voucher& voucher) noexcept;

// Ends the promise and reports the pages as lost; call it just before unmapping them. Pins that
// remain get their unpinned() call now, and the voucher is never called afterwards.
void withdraw(Range pages) noexcept;

// The voucher whose range holds all of `range`, or null. It is valid for as long as the caller
// keeps that memory alive.
Voucher* voucher_of(Range range) noexcept;

}  // namespace pinyard::watch
