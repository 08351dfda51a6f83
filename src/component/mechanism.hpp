// A way to reach another process's memory.
//
//   Mechanism  one in a process
//   Exporter   one for each endpoint; makes an Offer for each export that it carries
//   Link       one for each connection, in the borrowing process
//
// share/ checks handles, bounds, access and liveness, and takes leases, before it calls a
// Link. Calls that are not noexcept may throw std::bad_alloc. In a forked child nothing inherited
// is called or destroyed.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <pinyard/share.hpp>

#include "base/deadline.hpp"
#include "base/failure.hpp"
#include "base/range.hpp"
#include "component/component.hpp"
#include "component/hazard.hpp"
#include "component/list.hpp"
#include "os/descriptor.hpp"

namespace pinyard::component {

inline constexpr std::size_t max_payload_size = 240;  // in a handle, for each mechanism
inline constexpr std::size_t max_post_size = 64;

// What share_all() exports. No other buffer that has bytes starts at address 0.
inline constexpr Buffer all_memory{Memory::host, 0, INT64_MAX};
constexpr bool is_all_memory(const Buffer& buffer) noexcept {
  return buffer.address() == 0 && buffer.size() == all_memory.size();
}

// Names something that borrowers cache, such as a pool or a GPU allocation. 0 names nothing.
using CacheKey = std::uint64_t;

// A descriptor on its way to a borrower, and the size of the memory behind it.
struct SharedFile {
  os::Descriptor file;
  std::uint64_t size = 0;
};

// ---- The owner's side

// What one mechanism keeps for one export, until a revoke() succeeds or the Export is reset.
class Offer {
 public:
  virtual ~Offer() = default;

  // Copied into the handle once; a Link gets it as RemoteBuffer::payload.
  virtual Wire payload() const noexcept = 0;
  // Unless 0, revoke() has Link::invalidate(key) called in each borrower that has used this
  // mechanism, after the last lease has ended, and waits for that. A mere reset() does not.
  virtual CacheKey key() const noexcept { return 0; }
  // The export has ended while a borrower still has a View, and its owner may now free the buffer.
  virtual void abandon(Buffer /*buffer*/) noexcept {}
  // Answers Remote::fetch(), on the service thread.
  virtual Result<SharedFile> file(std::uint32_t /*index*/) {
    return Error::literal(Errc::unsupported, "this export has no descriptor");
  }
};

// An export as its owner knows it.
struct ExportedBuffer {
  Buffer buffer;
  Access access = Access::none;
};

// The owner's end of a Link that needs the owner's help. It runs on the service thread, so it must
// never wait for the borrower, whose messages are unchecked input.
class Proxy {
 public:
  virtual ~Proxy() = default;

  // For the borrower: the result of Remote::start_proxy().
  virtual Result<SharedFile> file() = 0;
  // Answers Remote::post(). The export cannot end during the call; null if it has already.
  virtual void serve(const ExportedBuffer* exported, Wire message) noexcept = 0;
};

// Those connected to an endpoint. It outlives the endpoint's Exporters.
class Subscribers {
 public:
  // Has Link::invalidate(key) called soon in each that has used this mechanism. Any thread; never
  // waits. One that was stopped for hundreds of them gets Link::forget_all() instead.
  virtual void notify(CacheKey key) noexcept = 0;

 protected:
  ~Subscribers() = default;
};

// Any number of threads at once. It outlives its Offers and Proxies.
class Exporter {
 public:
  virtual ~Exporter() = default;

  // Whether this mechanism is for such memory.
  virtual bool carries(Buffer buffer) const noexcept = 0;
  // Null if there is nothing to keep or send. share() returns the Error if nobody else carries it.
  virtual Result<std::unique_ptr<Offer>> offer(Buffer /*buffer*/, Access /*access*/,
                                               const ShareOptions& /*options*/) {
    return std::unique_ptr<Offer>{};
  }
  // After a restart from a checkpoint, which has ended every export.
  virtual void restart() noexcept {}
  virtual Result<std::unique_ptr<Proxy>> make_proxy() {
    return Error::literal(Errc::unsupported, "this mechanism needs no help from the owner");
  }
};

// ---- The borrower's side

struct ExportId {
  std::uint64_t serial = 0;  // never 0, and never repeats in an endpoint
  std::uint32_t slot = 0;
};

// An export as its handle describes it.
struct RemoteBuffer {
  Buffer buffer;  // all of it, at the owner's address and device
  ExportId id;
  Wire payload;  // Offer::payload(), unaligned
};

// The words of the owner's that say whether a write may still land. See copying/fence.hpp.
struct WriteFence {
  const std::atomic<std::uint64_t>* slot;  // holds `serial` while the export lasts
  std::uint64_t serial;
  const std::atomic<std::uint32_t>* owner;  // gets FUTEX_OWNER_DIED
};

// The endpoint at the other end of a Link, which it outlives. Any number of threads at once.
class Remote {
 public:
  virtual pid_t pid() const noexcept = 0;  // in our pid namespace; 0 if it is not visible there
  virtual bool is_this_process() const noexcept = 0;
  virtual bool alive() const noexcept = 0;               // makes no system call while it is
  virtual bool is_live(ExportId id) const noexcept = 0;  // both the owner and this export
  virtual Deadline deadline() const noexcept = 0;        // for a wait on the owner that begins now
  // The same for a wait on the owner's GPU work, which only a time-out given to connect() bounds.
  virtual Deadline stream_deadline() const noexcept = 0;
  virtual WriteFence fence(ExportId id) const noexcept = 0;

  // These two wait for the owner's service thread: hold no lock that Link::invalidate() takes.
  virtual Result<SharedFile> fetch(ExportId id, std::uint32_t index) = 0;  // see Offer::file()
  virtual Result<SharedFile> start_proxy() = 0;  // in place of any earlier Proxy

  virtual Result<void> post(ExportId id, Wire message) = 0;  // to the Proxy, in order
  virtual void stop_proxy() noexcept = 0;

 protected:
  ~Remote() = default;
};

// Where an export lies in the borrowing process.
struct Alias {
  std::uintptr_t address = 0;
  int device = 0;
  void* hold = nullptr;  // for unmap()
  Hazard hazard = {};    // the caller releases it before that
};

// Any number of threads at once. Errc::unsupported from map(), read() or write() passes the call to
// the next mechanism. It is destroyed after its last unmap().
class Link {
 public:
  virtual ~Link() = default;

  // `access` is remote_read, with remote_write if the View is writable. Otherwise its pages must be
  // read-only, if the mechanism can make them so.
  virtual Result<Alias> map(const RemoteBuffer& /*exported*/, Access /*access*/,
                            const MapOptions& /*options*/) {
    return Error::literal(Errc::unsupported, "it copies, and cannot map");
  }
  // For an export of all memory. The range is the owner's, and may be empty or have holes.
  virtual Result<Alias> map_range(const RemoteBuffer& /*exported*/, Range /*range*/,
                                  Access /*access*/) {
    return Error::literal(Errc::unsupported, "it copies, and cannot map");
  }
  virtual void unmap(void* /*hold*/) noexcept {}
  // These two are for a Link whose Aliases have hazards. The first exchanges a hold for one that
  // may be kept for later Views of its export. The second gives each of those its hazard, or none
  // if there is no room; the caller then checks the export. `viewed` is in this process.
  virtual void* prolong(void* hold) noexcept { return hold; }
  virtual Hazard protect(void* /*hold*/, Range /*viewed*/) { return {}; }
  // False once the owner has other memory, or none, where the Alias came from.
  virtual bool is_current(void* /*hold*/) const noexcept { return true; }

  // The range is inside the export and not empty.
  virtual Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) = 0;
  virtual Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) = 0;
  // The same for a list that has bytes. A Link that can do better than row by row overrides it.
  virtual Result<void> copy_list(Direction direction, const RemoteBuffer& exported,
                                 const List& list) {
    return for_each_row(list, [&](const Row& row) {
      return direction == Direction::read ? read(exported, row.offset, row.local)
                                          : write(exported, row.offset, row.local);
    });
  }

  // Fails, with the reason, once the Link has stopped working for good.
  virtual Result<void> health() const noexcept { return {}; }
  // Fails, with the reason, if a read of this range of the owner's would be passed on.
  virtual Result<void> reaches(const RemoteBuffer& /*exported*/, Range /*range*/) {
    return health();
  }

  // These two run on the borrower's service thread, even if the borrower makes no further call.
  // The second comes when the owner has gone, or when invalidations have been lost.
  virtual void invalidate(CacheKey /*key*/) noexcept {}
  virtual void forget_all() noexcept {}

  // Lets go of all that is cached and not in use: after connecting, and before a checkpoint.
  virtual void drop_idle() noexcept {}
};

// What keeps a write from landing after its export has ended.
enum class Writes : std::uint8_t {
  awaited,   // the owner waits for the writer, even if that is stopped
  fenced,    // from host memory they go through copying/fence.hpp, so a stopped one is not awaited
  by_owner,  // the owner's thread makes them, and only during the export
};

struct MechanismTraits {
  bool leases_reads = false;      // revoke() waits for reads too, not only for writes and Views
  bool any_local_memory = false;  // otherwise `to` and `from` are staged through host memory
  Writes writes = Writes::awaited;
};

class Mechanism : public Component {
 public:
  static constexpr Kind component_kind = Kind::mechanism;

  const MechanismTraits& traits() const noexcept { return traits_; }

  // An Error from either turns the mechanism off for that endpoint or that connection. A Link whose
  // Exporter carries host memory must then pass a read of a few real bytes.
  virtual Result<std::unique_ptr<Exporter>> make_exporter(Subscribers& subscribers) = 0;
  virtual Result<std::unique_ptr<Link>> connect(Remote& remote) = 0;

 protected:
  constexpr explicit Mechanism(const Description& description,
                               const MechanismTraits& traits = {}) noexcept
      : Component{component_kind, description}, traits_{traits} {}

 private:
  MechanismTraits traits_;
};

}  // namespace pinyard::component
