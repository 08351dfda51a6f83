// The borrower's half of the relay.
#include <cstring>
#include <mutex>

#include "backends/relay/ring.hpp"
#include "base/lifetime.hpp"
#include "copying/mapped_copy.hpp"
#include "os/futex.hpp"
#include "os/mapping.hpp"

namespace pinyard::backends::relay {
namespace {

using namespace std::chrono_literals;
using component::Direction;
using component::RemoteBuffer;

constexpr std::size_t smallest_chunk = 32 * KiB;
constexpr auto spin_time = 50us;  // about what it takes to wake the owner's thread

Error relay_timed_out() noexcept {
  return Error::literal(Errc::timed_out,
                        "the owner did not relay within share.timeout_ms, or the time-out of "
                        "connect(); it may be stopped");
}

// One read or write, cut so that both sides have something to copy most of the time.
class Transfer {
 public:
  Transfer(component::Remote& owner, Ring& ring, Direction direction, component::ExportId id,
           const component::List& list) noexcept
      : owner_{owner},
        ring_{ring},
        id_{id},
        total_{list.bytes},
        writes_{direction == Direction::write},
        chunk_{std::clamp<std::size_t>(align_up(total_ / cell_count, smallest_chunk),
                                       smallest_chunk, cell_size)},
        served_before_{ring.served.load()},
        to_post_{list.pieces},
        to_collect_{list.pieces} {}

  Result<void> run() {
    for (std::size_t next = 0; collected_ < total_; ++next) {
      while (!to_post_.done() && posted_ < next + cell_count) PINYARD_TRY(post_next());
      PINYARD_TRY(await(next + 1));
      if (auto collected = collect(next); !collected) {
        (void)await(posted_);  // so that nothing is written after the caller hears of the failure
        return collected;
      }
    }
    return {};
  }

  // False if the owner may still touch the ring.
  bool drained() const noexcept { return has_served(posted_); }

 private:
  Result<void> post_next() {
    Request request{.cell = static_cast<std::uint16_t>(posted_ % cell_count), .writes = writes_};
    while (!to_post_.done() && request.size < chunk_ && request.rows < max_rows) {
      const component::Row row = to_post_.take(chunk_ - request.size);
      const auto size = static_cast<std::uint32_t>(row.local.size());
      if (writes_)
        std::memcpy(&ring_.cells[request.cell][request.size], row.local.bytes().data(), size);
      // The owner reads these after the message, which the kernel orders.
      Ring::Row& listed = ring_.rows[request.cell][request.rows++];
      listed.offset.store(row.offset, std::memory_order_relaxed);
      listed.size.store(size, std::memory_order_relaxed);
      request.offset = row.offset;
      request.size += size;
    }
    if (request.rows == 1) request.rows = 0;  // saves the owner a cache miss
    sizes_[request.cell] = request.size;
    PINYARD_TRY(owner_.post(id_, std::as_bytes(std::span{&request, 1})));
    ++posted_;
    return {};
  }

  bool has_served(std::size_t chunks) const noexcept {
    const auto goal = static_cast<std::uint32_t>(served_before_ + chunks);
    return static_cast<std::int32_t>(ring_.served.load() - goal) >= 0;
  }

  Result<void> await(std::size_t chunks) const noexcept {
    for (const Deadline spin{spin_time}; !spin.passed(); os::cpu_relax()) {
      if (has_served(chunks)) return {};
    }
    ring_.borrower_sleeps.store(1);
    const AtScopeEnd awake{[this] { ring_.borrower_sleeps.store(0); }};
    for (const Deadline deadline = owner_.deadline();;) {
      const std::uint32_t served = ring_.served.load();
      if (has_served(chunks)) return {};
      if (!owner_.alive()) return copying::export_ended();
      if (deadline.passed()) return relay_timed_out();
      os::futex_wait(ring_.served, served, os::FutexScope::shared,
                     std::min<std::chrono::nanoseconds>(20ms, deadline.left()));
    }
  }

  void take(std::size_t cell, std::size_t bytes) noexcept {
    collected_ += bytes;
    for (std::size_t at = 0; !writes_ && at < bytes;) {
      const auto to = to_collect_.take(bytes - at).local.writable_bytes();
      std::memcpy(to.data(), &ring_.cells[cell][at], to.size());
      at += to.size();
    }
  }

  Result<void> collect(std::size_t chunk) noexcept {
    const std::size_t cell = chunk % cell_count;
    const Ring::Outcome& outcome = ring_.outcomes[cell];
    switch (outcome.status.load()) {
      case Status::done: take(cell, sizes_[cell]); return {};
      case Status::ended: return copying::export_ended();
      case Status::refused: return Error::literal(Errc::denied, "the export does not allow that");
      case Status::hole:
        take(cell, std::min(outcome.copied.load(), sizes_[cell]));
        return copying::hole_after(collected_, total_);
      case Status::out_of_memory:
        return Error::literal(Errc::exhausted, "the owner is out of memory for the relay's ring");
      case Status::failed: break;
    }
    return Error::literal(Errc::system, "the owner could not copy");
  }

  component::Remote& owner_;
  Ring& ring_;
  const component::ExportId id_;
  const std::size_t total_;
  const bool writes_;
  const std::size_t chunk_;
  const std::uint32_t served_before_;
  component::RowCursor to_post_;
  component::RowCursor to_collect_;
  std::array<std::uint32_t, cell_count> sizes_{};  // of the requests in flight
  std::size_t posted_ = 0;                         // requests
  std::size_t collected_ = 0;                      // bytes
};

class RelayLink final : public component::Link {
 public:
  explicit RelayLink(component::Remote& owner) noexcept : owner_{owner} {}

  Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) override {
    return copy_range(Direction::read, exported, {offset, to});
  }
  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    return copy_range(Direction::write, exported, {offset, from});
  }
  Result<void> copy_list(Direction direction, const RemoteBuffer& exported,
                         const component::List& list) override {
    const std::uint64_t timeouts_before = timeouts_.load();
    const std::lock_guard lock{mutex_};
    // Otherwise the last of several threads would wait out the time-outs of all before it.
    if (timeouts_.load() != timeouts_before) return relay_timed_out();
    Result<void> result = relay(direction, exported.id, list);
    if (!result && result.error().code() == Errc::timed_out) ++timeouts_;
    return result;
  }

  void forget_all() noexcept override { drop_idle(); }
  void drop_idle() noexcept override {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    if (!lock || !ring_) return;
    ring_.reset();
    owner_.stop_proxy();
  }

 private:
  Result<void> copy_range(Direction direction, const RemoteBuffer& exported, const Piece& piece) {
    return copy_list(direction, exported,
                     {.pieces = {&piece, 1}, .hull = {}, .bytes = piece.local.size()});
  }

  Result<void> relay(Direction direction, component::ExportId id, const component::List& list) {
    if (!ring_) PINYARD_TRY(open_ring());
    Ring& ring = *reinterpret_cast<Ring*>(ring_.data());
    Transfer transfer{owner_, ring, direction, id, list};
    const AtScopeEnd drop_undrained_ring{[&] {
      if (transfer.drained()) return;
      ring.abandoned.store(1);
      ring_.reset();
    }};
    return transfer.run();
  }

  Result<void> open_ring() {
    const auto shared = owner_.start_proxy();
    PINYARD_TRY(shared);
    auto mapping = os::map_sealed(shared->file.get(), sizeof(Ring), PROT_READ | PROT_WRITE);
    PINYARD_TRY(mapping);
    ring_ = std::move(*mapping);
    return {};
  }

  component::Remote& owner_;
  std::mutex mutex_;  // one transfer at a time uses the ring
  os::Mapping ring_;  // made at first use
  std::atomic<std::uint64_t> timeouts_{0};
};

}  // namespace

std::unique_ptr<component::Link> make_link(component::Remote& owner) {
  return std::make_unique<RelayLink>(owner);
}

}  // namespace pinyard::backends::relay
