// Share: lend a buffer to other processes of this machine, which map it (no copy) or read and write
// it (one copy). Access catches mistakes; a connected peer is trusted, not confined.
//
// Endpoint, Export, Peer and View are owners: move-only, empty when default-constructed, and inert
// in a forked child, where calls answer Errc::forked. Each keeps its endpoint open, and may end on
// any thread. Calls on an empty one answer Errc::invalid.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include <pinyard/buffer.hpp>
#include <pinyard/result.hpp>

namespace pinyard {

// No address or handle is longer, so a fixed field of this size can carry one.
inline constexpr std::size_t max_address_size = 1024;
inline constexpr std::size_t max_handle_size = 512;
// The longest list that one read() or write() takes.
inline constexpr std::size_t max_pieces = std::size_t{1} << 20U;

namespace detail {
class EndpointState;
class ExportState;
class PeerState;

// What a View keeps in the owner's tables, and of the mechanism that mapped it.
struct ViewState {
  PeerState* peer = nullptr;
  void* hold = nullptr;
  void* hazard = nullptr;
  std::uint64_t serial = 0;
  std::uint32_t slot = 0;
  std::uint32_t route = 0;
};
}  // namespace detail

struct Stream {
  void* native = nullptr;  // a CUstream, say
};

struct ShareOptions {                // for GPU memory
  std::optional<Stream> after = {};  // peers see the buffer as this stream's work so far leaves it
};

struct MapOptions {
  std::optional<Stream> before = {};  // this stream waits for that work, rather than the caller
};

// `count` rows of local.size() bytes. Row i lies at offset + i * stride in the lent buffer, and at
// local.address() + i * local_stride here. A stride of 0 means that the rows touch.
struct Piece {
  std::size_t offset = 0;
  Buffer local;
  std::size_t count = 1;
  std::size_t stride = 0;
  std::size_t local_stride = 0;
};

// A loan of a buffer, which must stay allocated meanwhile. Once the loan ends, new uses of its
// handle are stale. One thread at a time.
class PINYARD_EXPORT Export {
 public:
  Export() noexcept = default;
  Export(Export&& other) noexcept : state_{std::exchange(other.state_, nullptr)} {}
  Export& operator=(Export&& other) noexcept;
  ~Export() { reset(); }

  explicit operator bool() const noexcept { return state_ != nullptr; }
  // Ends the loan. On return no peer's write() can land any more: it waits for one that is copying
  // just now. It never waits for a View. A shared pool's block may be freed under one, and is
  // handed out again only after it.
  void reset() noexcept;

  // For any peer of the endpoint. The bytes live as long as this Export.
  [[nodiscard]] Wire handle() const noexcept;

  // Ends the loan and waits. Success: no live peer writes or views it, so the buffer may be reused.
  // timed_out: one still does; call again.
  Result<void> revoke(std::chrono::nanoseconds wait) noexcept;

 private:
  friend class Endpoint;
  detail::ExportState* state_ = nullptr;
};

// Another process's buffer, mapped into this one. The owner's revoke() waits for it to end. The
// bytes of a shared pool are not reused while it lasts, even if the loan ends or the owner dies.
class PINYARD_EXPORT View {
 public:
  View() noexcept = default;
  View(View&& other) noexcept
      : buffer_{std::exchange(other.buffer_, {})}, state_{std::exchange(other.state_, {})} {}
  View& operator=(View&& other) noexcept;
  ~View() {
    if (state_.peer != nullptr) reset();
  }

  explicit operator bool() const noexcept { return state_.peer != nullptr; }
  void reset() noexcept;

  // Unless it was mapped for writing it is read-only, and so are its pages.
  [[nodiscard]] Buffer buffer() const noexcept { return buffer_; }
  // The loan, the owner or its pool has ended: stop using the bytes, unless they are a shared
  // pool's. True for an empty View.
  [[nodiscard]] bool stale() const noexcept;

 private:
  friend class detail::PeerState;
  View(Buffer buffer, const detail::ViewState& state) noexcept : buffer_{buffer}, state_{state} {}

  Buffer buffer_;
  detail::ViewState state_;
};

// A connection to an endpoint, for any number of threads at once. Calls that take a handle answer
//   gone     once that endpoint has closed or its process has died, even if the pid is reused;
//   stale    once the loan has ended;
//   denied   if the loan lacks the access;
//   invalid  for another endpoint's handle, a range outside the buffer, or a hole in it;
//   corrupt  for a cut or garbled handle.
// A read or write that fails may have copied a part.
class PINYARD_EXPORT Peer {
 public:
  Peer() noexcept = default;
  Peer(Peer&& other) noexcept : state_{std::exchange(other.state_, nullptr)} {}
  Peer& operator=(Peer&& other) noexcept;
  ~Peer() { reset(); }

  explicit operator bool() const noexcept { return state_ != nullptr; }
  void reset() noexcept;

  // Aliases the whole buffer or fails (unsupported); never copies.
  Result<View> map(Wire handle, Access access, MapOptions options = {}) noexcept;
  // Aliases a part of the buffer.
  Result<View> map(Wire handle, std::size_t offset, std::size_t size, Access access,
                   MapOptions options = {}) noexcept;
  // Fills `to`, which may be any kind of memory, from `offset` in the buffer.
  Result<void> read(Wire handle, std::size_t offset, Buffer to) noexcept;
  // Copies all of `from` to `offset` in the buffer.
  Result<void> write(Wire handle, std::size_t offset, Buffer from) noexcept;
  // A list in one call, in its order. Every range is checked before any byte is copied.
  Result<void> read(Wire handle, std::span<const Piece> pieces) noexcept;
  Result<void> write(Wire handle, std::span<const Piece> pieces) noexcept;

  // What read() would use: "mapped", "xpmem", "cma", "relay", "cuda" or a plug-in's name. The text
  // lives as long as the process, and a null byte follows it.
  Result<std::string_view> mechanism(Wire handle) const noexcept;
  // The same for one range. After share_all() the answer depends on it.
  Result<std::string_view> mechanism_at(Wire handle, std::size_t offset, std::size_t size) noexcept;
  // Success if the named mechanism works with this peer; otherwise why not, and the cure.
  Result<void> supports(std::string_view mechanism) const noexcept;

 private:
  friend class Endpoint;
  detail::PeerState* state_ = nullptr;
};

struct EndpointOptions {
  std::string_view mechanisms = {};  // "cma,relay" or "^xpmem"; empty: the best that works
  std::string_view path = {};        // a socket file, for peers in other namespaces
  bool allow_any_ptracer = false;    // lets cma work under Yama, for the rest of the process's life
  bool allow_other_users = false;    // admits anyone who has the address
};

// Where a process lends buffers and borrows those of others, from any number of threads at once.
// It runs one thread, which sleeps until a peer needs it.
class PINYARD_EXPORT Endpoint {
 public:
  // busy: a live endpoint has options.path. invalid: a file that is no socket lies there.
  static Result<Endpoint> create(const EndpointOptions& options = {}) noexcept;

  Endpoint() noexcept = default;
  Endpoint(Endpoint&& other) noexcept : state_{std::exchange(other.state_, nullptr)} {}
  Endpoint& operator=(Endpoint&& other) noexcept;
  ~Endpoint() { reset(); }

  explicit operator bool() const noexcept { return state_ != nullptr; }
  void reset() noexcept;

  // What peers connect to. It holds a secret: send it only to them. The bytes live as long as this
  // Endpoint; a restart from a checkpoint gives a new address.
  [[nodiscard]] Wire address() const noexcept;

  // Lends a buffer for remote_read, remote_write or both. unsupported: no mechanism carries it.
  Result<Export> share(Buffer buffer, Access access, ShareOptions options = {}) noexcept;

  // Lends all host memory of this process, now and later, as XPMEM does: an offset is an address.
  // Each transfer takes the best mechanism for its range, so pool memory is mapped.
  Result<Export> share_all(Access access) noexcept;

  // Connects, also to this very endpoint, and tries each mechanism. gone: nobody is there.
  // denied: the owner does not admit this user. timed_out: it does not answer.
  Result<Peer> connect(Wire address) noexcept;
  // `wait`, in place of the setting share.timeout_ms, bounds this call and each later wait of that
  // Peer for its owner.
  Result<Peer> connect(Wire address, std::chrono::nanoseconds wait) noexcept;

 private:
  detail::EndpointState* state_ = nullptr;
};

}  // namespace pinyard
