// The borrower's half of the relay.
#include <cstring>
#include <mutex>

#include "backends/relay/ring.hpp"
#include "base/lifetime.hpp"
#include "copying/chunks.hpp"
#include "os/futex.hpp"
#include "os/mapping.hpp"

namespace pinyard::backends::relay {
namespace {

using namespace std::chrono_literals;
using component::RemoteBuffer;

constexpr std::size_t smallest_chunk = 32 * KiB;
constexpr auto spin_time = 50us;  // about what it takes to wake the owner's thread

// One read or write, cut so that both sides have something to copy most of the time.
class Transfer {
 public:
  Transfer(component::Remote& owner, Ring& ring, const RemoteBuffer& exported, std::size_t offset,
           Buffer local, bool writes) noexcept
      : owner_{owner},
        ring_{ring},
        id_{exported.id},
        offset_{offset},
        local_{reinterpret_cast<std::byte*>(local.address()), local.size()},
        writes_{writes},
        chunk_{std::clamp<std::size_t>(align_up(local.size() / cell_count, smallest_chunk),
                                       smallest_chunk, cell_size)},
        served_before_{ring.served.load()} {}

  Result<void> run() {
    const std::size_t chunks = divide_up(local_.size(), chunk_);
    for (std::size_t next = 0; next < chunks; ++next) {
      while (posted_ < std::min<std::size_t>(chunks, next + cell_count)) PINYARD_TRY(post_next());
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
  std::span<std::byte> part(std::size_t chunk) const noexcept {
    const auto rest = local_.subspan(chunk * chunk_);
    return rest.first(std::min(rest.size(), chunk_));
  }

  Result<void> post_next() {
    const auto bytes = part(posted_);
    const Request request{.offset = offset_ + posted_ * chunk_,
                          .size = static_cast<std::uint32_t>(bytes.size()),
                          .cell = static_cast<std::uint16_t>(posted_ % cell_count),
                          .writes = writes_};
    if (writes_) std::memcpy(ring_.cells[request.cell].data(), bytes.data(), bytes.size());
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
      if (!owner_.alive()) return copying::owner_died();
      if (deadline.passed()) {
        return Error::literal(Errc::timed_out,
                              "the owner did not relay within share.timeout_ms; it may be stopped");
      }
      os::futex_wait(ring_.served, served, os::FutexScope::shared, 20ms);
    }
  }

  Result<void> collect(std::size_t chunk) const noexcept {
    const Ring::Outcome& outcome = ring_.outcomes[chunk % cell_count];
    const auto bytes = part(chunk);
    const auto take = [&](std::size_t size) {
      if (!writes_) std::memcpy(bytes.data(), ring_.cells[chunk % cell_count].data(), size);
      return size;
    };
    switch (outcome.status.load()) {
      case Status::done: take(bytes.size()); return {};
      case Status::ended: return Error::literal(Errc::stale, "the export has ended");
      case Status::refused: return Error::literal(Errc::denied, "the export does not allow that");
      case Status::hole: {
        const std::size_t copied = take(std::min<std::size_t>(outcome.copied.load(), bytes.size()));
        return copying::hole_after(chunk * chunk_ + copied, local_.size());
      }
      case Status::out_of_memory:
        return Error::literal(Errc::exhausted, "the owner is out of memory for the relay's ring");
      case Status::failed: break;
    }
    return Error::literal(Errc::system, "the owner could not copy");
  }

  component::Remote& owner_;
  Ring& ring_;
  const component::ExportId id_;
  const std::size_t offset_;
  const std::span<std::byte> local_;
  const bool writes_;
  const std::size_t chunk_;
  const std::uint32_t served_before_;
  std::size_t posted_ = 0;
};

class RelayLink final : public component::Link {
 public:
  explicit RelayLink(component::Remote& owner) noexcept : owner_{owner} {}

  Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) override {
    return relay(exported, offset, to, false);
  }
  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    return relay(exported, offset, from, true);
  }

  void owner_gone() noexcept override { drop_idle(); }
  void drop_idle() noexcept override {
    const std::unique_lock lock{mutex_, std::try_to_lock};
    if (!lock || !ring_) return;
    ring_.reset();
    owner_.stop_proxy();
  }

 private:
  Result<void> relay(const RemoteBuffer& exported, std::size_t offset, Buffer local, bool writes) {
    const std::lock_guard lock{mutex_};
    if (!ring_) PINYARD_TRY(open_ring());
    Transfer transfer{owner_, *reinterpret_cast<Ring*>(ring_.data()), exported, offset, local,
                      writes};
    const AtScopeEnd drop_undrained_ring{[&] {
      if (!transfer.drained()) ring_.reset();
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
};

}  // namespace

std::unique_ptr<component::Link> make_link(component::Remote& owner) {
  return std::make_unique<RelayLink>(owner);
}

}  // namespace pinyard::backends::relay
