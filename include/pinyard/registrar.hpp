// What a cache asks of the device whose registrations it keeps.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include <pinyard/buffer.hpp>
#include <pinyard/detail/export.hpp>
#include <pinyard/result.hpp>

namespace pinyard {

struct PinRequest {
  // Whole pages, or for GPU memory at most the allocation. Under Keep::bypass with a remote right,
  // the exact bytes.
  Buffer range;
  Access access;
  bool strong_ordering;  // true unless the caller asked for relaxed ordering
  std::uint32_t tag;
};

// Both calls may come from any thread, several at once, and may allocate, unmap or use another
// cache; no lock of pinyard's is held. Errc::exhausted from pin() makes the cache evict and try
// again. Ranges may overlap. A std::exception from pin() becomes Errc::system, and one from unpin()
// is logged. A registrar may also have `RegistrarLimits limits() const`.
template <class R>
concept Registrar = requires(R registrar, const PinRequest& request, typename R::Key key) {
  { registrar.pin(request) } -> std::same_as<Result<typename R::Key>>;
  registrar.unpin(key);
};

// What the device cannot do. The cache asks once, and keeps within it.
struct RegistrarLimits {
  std::size_t max_bytes = 0;  // 0: no limit
  std::size_t max_entries = 0;
  std::size_t max_entry_bytes = 0;
  // Registrations may not overlap: the cache asks for the exact bytes, never merges, and first
  // drops idle entries that are in the way. A held one in the way, or a second hold on memory that
  // cannot be watched, is left to pin() to refuse. Such a driver goes by address, so
  // Keep::cached keeps idle only what can be unpinned before its pages go: a pool's memory, whose
  // end calls unpin(), and under Watch::manual, where the caller's invalidate() does.
  bool exclusive = false;
  bool keep_idle = true;  // false: Keep::cached acts as Keep::while_held
  // false: never call from a thread of pinyard's. Entries whose pages went then stay pinned until
  // the next call of the cache.
  bool unpin_in_background = true;
  // No peer can use its keys. So an entry also serves a request that has fewer remote rights.
  bool local_only = false;
};

// The Error for a pin that `call` refused with this errno: Errc::exhausted for a shortage, naming
// RLIMIT_MEMLOCK and how to raise it, and Errc::invalid for memory that is missing or lacks rights.
PINYARD_EXPORT Error pin_error(std::string_view call, int error_number) noexcept;

}  // namespace pinyard
