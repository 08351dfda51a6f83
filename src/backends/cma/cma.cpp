// Cross-memory attach: the kernel copies between two address spaces, once.
#include <sys/uio.h>

#include <atomic>
#include <climits>
#include <memory>

#include "backends/mechanisms.hpp"
#include "base/lifetime.hpp"
#include "copying/fence.hpp"
#include "copying/mapped_copy.hpp"
#include "os/futex.hpp"

namespace pinyard::backends {
namespace {

using namespace std::chrono_literals;
using component::Direction;
using component::RemoteBuffer;

// The kernel takes a bare pid, so the export is checked before each call. A call is also the
// longest that the end of an export waits for a writer.
constexpr std::size_t cma_call_size = 16 * MiB;

// One side of a call. The kernel pins each remote range by itself, so ranges that touch are joined.
class Vectors {
 public:
  explicit Vectors(std::span<iovec> room) noexcept : room_{room} {}

  bool full() const noexcept { return count_ == room_.size(); }
  std::span<const iovec> used() const noexcept { return room_.first(count_); }
  void add(std::uintptr_t address, std::size_t size) noexcept {
    if (count_ != 0 && address == end_) {
      room_[count_ - 1].iov_len += size;
    } else {
      room_[count_++] = {reinterpret_cast<void*>(address), size};
    }
    end_ = address + size;
  }

 private:
  std::span<iovec> room_;
  std::size_t count_ = 0;
  std::uintptr_t end_ = 0;
};

Error cma_refusal(int number) noexcept {
  const char* cure =
      number == EPERM
          ? "; the owner needs the same user and must be dumpable, under Yama it must set "
            "allow_any_ptracer, and no seccomp filter may deny the call"
          : "";
  return fail_native(Errc::unsupported, number,
                     "process_vm_readv or writev is refused: ", errno_text(number), cure);
}

class CmaLink final : public component::Link {
 public:
  explicit CmaLink(const component::Remote& owner) noexcept : owner_{owner}, pid_{owner.pid()} {}

  Result<void> read(const RemoteBuffer& exported, std::size_t offset, Buffer to) override {
    return copy_range(Direction::read, exported, {offset, to});
  }
  Result<void> write(const RemoteBuffer& exported, std::size_t offset, Buffer from) override {
    return copy_range(Direction::write, exported, {offset, from});
  }
  Result<void> copy_list(Direction direction, const RemoteBuffer& exported,
                         const component::List& list) override {
    constexpr std::size_t count = std::size_t{2} * IOV_MAX;
    const auto room = std::make_unique_for_overwrite<iovec[]>(count);
    return copy(direction, exported, list.pieces, list.bytes, {room.get(), count});
  }
  Result<void> health() const noexcept override {
    const int number = refusal_.load(std::memory_order_relaxed);
    if (number == 0) [[likely]] {
      return {};
    }
    return cma_refusal(number);
  }

 private:
  Result<void> copy_range(Direction direction, const RemoteBuffer& exported, const Piece& piece) {
    iovec room[2];
    return copy(direction, exported, {&piece, 1}, piece.local.size(), room);
  }

  // A call that makes any progress hides its error, which the next one then gives.
  Result<void> copy(Direction direction, const RemoteBuffer& exported,
                    std::span<const Piece> pieces, std::size_t total, std::span<iovec> room) {
    PINYARD_TRY(health());
    component::RowCursor rest{pieces};
    for (std::size_t done = 0;;) {
      Vectors here{room.first(room.size() / 2)};
      Vectors there{room.last(room.size() / 2)};
      component::RowCursor rows = rest;
      for (std::size_t size = 0;
           size < cma_call_size && !rows.done() && !here.full() && !there.full();) {
        const component::Row row = rows.take(cma_call_size - size);
        here.add(row.local.address(), row.local.size());
        there.add(exported.buffer.address() + row.offset, row.local.size());
        size += row.local.size();
      }
      const long copied = call(direction, exported.id, here.used(), there.used());
      if (copied <= 0)
        return explain(copied == 0 ? EFAULT : static_cast<int>(-copied), done, total);
      done += static_cast<std::size_t>(copied);
      if (done == total) return {};
      if (!owner_.is_live(exported.id)) return copying::export_ended();
      rest.skip(static_cast<std::size_t>(copied));
    }
  }

  // The bytes copied, or -errno.
  long call(Direction direction, component::ExportId id, std::span<const iovec> here,
            std::span<const iovec> there) const noexcept {
    if (direction == Direction::write) {
      return copying::fenced_vm_write(owner_.fence(id), pid_, here, there);
    }
    const long copied =
        ::process_vm_readv(pid_, here.data(), here.size(), there.data(), there.size(), 0);
    return copied < 0 ? -errno : copied;
  }

  [[gnu::cold]] Error explain(int number, std::size_t done, std::size_t size) {
    if (number == EFAULT) return copying::hole_after(done, size);
    if (number == ENOMEM) return system_failure(number, "the kernel could not copy");
    if (number == ESTALE || (number == ESRCH && owner_is_dying())) return copying::export_ended();
    // Rights can be lost after connect(), by a new seccomp filter or the owner's setuid().
    refusal_.store(number, std::memory_order_relaxed);
    return cma_refusal(number);
  }

  // The pid stops working as the main thread ends, which may be long before the process does.
  bool owner_is_dying() const noexcept {
    const Deadline timeout{std::min<std::chrono::nanoseconds>(1s, owner_.deadline().left())};
    for (; owner_.alive(); os::sleep_for(1ms)) {
      if (timeout.passed()) return false;
    }
    return true;
  }

  const component::Remote& owner_;
  const pid_t pid_;
  std::atomic<int> refusal_{0};
};

class CmaExporter final : public component::Exporter {
  bool carries(Buffer buffer) const noexcept override { return buffer.memory() == Memory::host; }
};

class CmaMechanism final : public component::Mechanism {
 public:
  CmaMechanism() noexcept
      : Mechanism{{.name = "cma", .priority = 50, .checkpoint_ready = true},
                  {.writes = component::Writes::fenced}} {}

  // Always lends: only the borrower makes the calls.
  Result<std::unique_ptr<component::Exporter>> make_exporter(component::Subscribers&) override {
    return std::make_unique<CmaExporter>();
  }

  Result<std::unique_ptr<component::Link>> connect(component::Remote& owner) override {
    if (owner.pid() == 0) {
      return Error::literal(Errc::unsupported, "the owner is outside this pid namespace");
    }
    // The trial read proves the right to do both; this proves that writing alone is not filtered.
    if (::process_vm_writev(owner.pid(), nullptr, 0, nullptr, 0, 0) < 0) {
      return cma_refusal(errno);
    }
    return std::make_unique<CmaLink>(owner);
  }
};

}  // namespace

component::Mechanism& cma_mechanism() noexcept { return immortal<CmaMechanism>(); }

}  // namespace pinyard::backends
