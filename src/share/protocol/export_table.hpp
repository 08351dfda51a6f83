// Which exports last, and whether their owner does. The owner writes it; every borrower reads it.
#pragma once

#include <linux/futex.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>

#include "base/sanitizers.hpp"
#include "component/mechanism.hpp"
#include "os/kept_descriptor.hpp"
#include "os/mapping.hpp"

namespace pinyard::share {

// Only the slots in use take memory. The first is the endpoint's own, for the probe.
inline constexpr std::uint32_t export_slots = 1U << 20U;

class ExportTable {
 public:
  enum class Liveness { alive, dead, unknown };
  static constexpr std::uint64_t closed_epoch = 0;

  static Result<ExportTable> create() noexcept;
  static Result<ExportTable> attach(int file) noexcept;

  // ---- For borrowers

  // The kernel marks the word as the owner's service thread dies: before the owner's memory,
  // descriptors, locks and pid are released. Unknown while that thread is stopped for a checkpoint,
  // or where the kernel keeps no robust lists.
  Liveness liveness() const noexcept {
    // Pairs with the kernel's compare-and-swap, or with the stores in show_alive_during().
    const std::uint32_t word = layout().owner_thread.load(std::memory_order_acquire);
    if ((word & FUTEX_TID_MASK) != 0) [[likely]] {
      return Liveness::alive;
    }
    return (word & FUTEX_OWNER_DIED) != 0 ? Liveness::dead : Liveness::unknown;
  }
  std::uint64_t epoch() const noexcept { return layout().epoch.load(); }

  // Sequentially consistent, as are end() and the leases: either the borrower sees that the export
  // has ended, or the owner sees the borrower's lease.
  bool is_live(component::ExportId id) const noexcept {
    return layout().serials[id.slot].load() == id.serial;
  }

  component::WriteFence fence(component::ExportId id) const noexcept {
    return {&layout().serials[id.slot], id.serial, &layout().owner_thread};
  }

  // Random bytes that a new link must be able to read in the owner's memory.
  Wire probe() const noexcept { return std::as_bytes(std::span{layout().probe}); }

  // ---- For the owner

  // Each borrower locks a byte of it, at the number of its session, for as long as it is connected.
  const os::DescriptorRef& file() const noexcept { return file_; }
  void begin(component::ExportId id) noexcept { layout().serials[id.slot].store(id.serial); }
  void end(std::uint32_t slot) noexcept;
  void set_epoch(std::uint64_t epoch) noexcept { layout().epoch.store(epoch); }

  // On the service thread, around all of its work.
  void show_alive_during(const std::function<void()>& work) noexcept;

 private:
  static constexpr std::size_t largest_page_size = 65536;

  // Every change is one store, so the owner may die anywhere.
  struct Layout {
    // The probe is exported, and XPMEM opens whole pages for writing. So it has a page to itself.
    std::array<std::uint64_t, 2> probe;
    std::array<std::byte, largest_page_size - sizeof probe> unused;
    std::atomic<std::uint32_t> owner_thread;  // a robust futex
    std::atomic<std::uint64_t> epoch;         // grows with each restart from a checkpoint
    alignas(128) std::array<std::atomic<std::uint64_t>, export_slots> serials;  // 0: none
  };

  ExportTable(os::Descriptor file, os::Mapping mapping) noexcept
      : file_{std::move(file)}, mapping_{std::move(mapping)} {}
  Layout& layout() const noexcept { return *reinterpret_cast<Layout*>(mapping_.data()); }

  os::KeptDescriptor file_;
  os::Mapping mapping_;
};

// ThreadSanitizer refuses fences, and sees nothing of another process.
inline void memory_fence(std::memory_order order) noexcept {
  if constexpr (!under_tsan) std::atomic_thread_fence(order);
}

}  // namespace pinyard::share
