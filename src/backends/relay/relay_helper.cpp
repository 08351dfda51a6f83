// The owner's half of the relay. It reads nothing from the ring that it acts on.
#include <cstring>

#include "backends/relay/ring.hpp"
#include "os/futex.hpp"
#include "os/mapping.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::backends::relay {
namespace {

class RelayHelper final : public component::Helper {
 public:
  RelayHelper(os::Descriptor file, os::Mapping mapping) noexcept
      : file_{std::move(file)}, mapping_{std::move(mapping)} {}

  Result<component::Piece> piece() override {
    auto file = os::duplicate(file_.get());
    PINYARD_TRY(file);
    return component::Piece{std::move(*file), sizeof(Ring)};
  }

  void serve(const component::Lent* lent, Wire message) noexcept override {
    Order order;
    if (message.size() != sizeof order) return;
    std::memcpy(&order, message.data(), sizeof order);
    if (order.cell >= cell_count) return;

    std::uint32_t copied = 0;
    const Verdict verdict = lent != nullptr ? carry_out(*lent, order, copied) : Verdict::ended;
    ring().outcomes[order.cell].verdict.store(verdict, std::memory_order_relaxed);
    ring().outcomes[order.cell].copied.store(copied, std::memory_order_relaxed);
    // Sequentially consistent, as is the borrower's wait: it sees this, or we see that it sleeps.
    ring().served.store(++served_);
    if (ring().borrower_sleeps.load() != 0) os::futex_wake(ring().served, os::FutexScope::shared);
  }

 private:
  Ring& ring() const noexcept { return *reinterpret_cast<Ring*>(mapping_.data()); }

  Verdict carry_out(const component::Lent& lent, const Order& order,
                    std::uint32_t& copied) const noexcept {
    const Access needed = order.writes != 0 ? Access::remote_write : Access::remote_read;
    if (!allows(lent.access, needed) || order.size > cell_size ||
        !fits(order.offset, order.size, lent.buffer.size())) {
      return Verdict::refused;
    }
    const Buffer part = *lent.buffer.slice(order.offset, order.size);
    if (part.memory() == Memory::host) return copy_in_kernel(part, order, copied);

    const Buffer cell{ring().cells[order.cell].data(), order.size};
    const auto result = order.writes != 0 ? copy(part, cell) : copy(cell, part);
    return result ? Verdict::done : Verdict::failed;
  }

  // Through the ring's file, so that a hole in the export is an error rather than the owner's
  // death. The raw call keeps a sanitizer from taking the borrower's accesses for this thread's.
  Verdict copy_in_kernel(Buffer part, const Order& order, std::uint32_t& copied) const noexcept {
    const long cell = ring().cells[order.cell].data() - mapping_.data();
    while (copied < order.size) {
      const long count = os::raw_syscall(order.writes != 0 ? SYS_pread64 : SYS_pwrite64,
                                         file_.get(), static_cast<long>(part.address() + copied),
                                         order.size - copied, cell + copied);
      if (count == -ENOMEM || count == -ENOSPC) return Verdict::out_of_memory;
      if (count <= 0) return count == -EFAULT ? Verdict::hole : Verdict::failed;
      copied += static_cast<std::uint32_t>(count);
    }
    return Verdict::done;
  }

  const os::Descriptor file_;
  const os::Mapping mapping_;
  std::uint32_t served_ = 0;
};

}  // namespace

Result<std::unique_ptr<component::Helper>> make_helper() {
  auto file = os::sealed_memfd("pinyard-relay", sizeof(Ring));
  PINYARD_TRY(file);
  auto mapping = os::Mapping::create({.size = sizeof(Ring), .fd = file->get()});
  PINYARD_TRY(mapping);
  return std::make_unique<RelayHelper>(std::move(*file), std::move(*mapping));
}

}  // namespace pinyard::backends::relay
