// A pool that is larger than the registrar's largest registration is registered in pieces.
#include <algorithm>
#include <tuple>
#include <vector>

#include "base/failure.hpp"
#include "cache/core.hpp"
#include "os/mapping.hpp"
#include "watch/watch.hpp"

namespace pinyard::cache {

bool Core::goes_in_pieces(const Request& request) const noexcept {
  return request.keep <= Keep::persistent && !request.on_gpu() &&
         limits_.entry_bytes == limits_.registrar.max_entry_bytes &&
         limits_.entry_bytes >= os::page_size() && watch::is_owned(request.pages);
}

Result<ranges::Hold> Core::acquire_in_pieces(const Request& request, AcquireOptions options) {
  const Range whole = request.pages;
  const std::size_t most = align_down(limits_.entry_bytes, os::page_size());
  const Memory memory = detail::traits::memory_in(request.kind);
  const auto piece = [&](Range range, Keep keep) {
    range = range.intersection(whole);
    options.keep = keep;
    return acquire({memory, range.begin, range.size()}, request.access, options);
  };

  // None is kept before all are there, so that a failure leaves nothing new pinned.
  std::vector<ranges::Hold> held;
  for (std::uintptr_t at = whole.begin; at < whole.end; at += most) {
    Result<ranges::Hold> hold = piece(Range::of(at, most), Keep::while_held);
    PINYARD_TRY(hold);
    held.push_back(*std::move(hold));
  }
  for (std::uintptr_t at = whole.begin; at < whole.end; at += most) {
    PINYARD_TRY(piece(Range::of(at, most), request.keep));
  }

  // A block across a boundary needs an entry of its own. Without these, it gets one at first use.
  const std::size_t margin = limits_.registrar.exclusive ? 0 : most / 128;
  for (std::uintptr_t at = whole.begin + most; at < whole.end && margin != 0; at += most) {
    std::ignore = piece({at - margin, at + margin}, request.keep);
  }
  return std::move(held.front());
}

}  // namespace pinyard::cache
