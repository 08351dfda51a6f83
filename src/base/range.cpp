#include "base/range.hpp"

#include "base/failure.hpp"

namespace pinyard {

Result<Range> checked_range(Buffer buffer) noexcept {
  if (buffer.address() == 0) return Error::literal(Errc::invalid, "the buffer's address is null");
  if (buffer.size() == 0) return Error::literal(Errc::invalid, "the buffer's size is 0");
  if (!checked_add(buffer.address(), buffer.size())) {
    return fail(Errc::invalid, "a buffer of ", buffer.size(), " bytes at ", Hex{buffer.address()},
                " wraps around the address space");
  }
  return Range::of(buffer);
}

}  // namespace pinyard
