// What a pool needs from the watcher. A pool reports its own end, so its memory is cached even
// where no watcher works. Where one does, it reports what the application does to the pages.
#pragma once

#include <pinyard/result.hpp>

#include "base/range.hpp"

namespace pinyard::watch {

// The calls come in pairs with equal ranges, which lie inside the owned range and may overlap
// other pairs. They run one at a time under a lock of the whole process, so they never wait, and
// never call back into the watcher.
class RangeOwner {
 public:
  virtual void pinned(Range pages) noexcept = 0;    // before a registrar pins them
  virtual void unpinned(Range pages) noexcept = 0;  // after it has let go
  // Asked after pinned(), again and again, until the registrar may go ahead.
  virtual bool delays_pins() noexcept { return false; }
  // Huge pages inside a range that is about to be pinned, which are to be collapsed first.
  virtual Range claim_huge_pages(Range /*pages*/) noexcept { return {}; }

 protected:
  ~RangeOwner() = default;
};

// Promises that these whole pages stay in place while they are pinned, until disown(). Fails
// with Errc::busy if some of them are owned already. A forked child owns nothing.
Result<void> own(Range pages, RangeOwner& owner) noexcept;

// Ends the ownership and reports the pages as lost; call it just before unmapping them. Pins that
// remain get their unpinned() call now, and the owner is never called afterwards.
void disown(Range pages) noexcept;

}  // namespace pinyard::watch
