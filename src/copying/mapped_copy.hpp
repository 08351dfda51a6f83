// Copies between host memory and a mapping of another process's export.
#pragma once

#include <cstddef>
#include <cstdint>

#include "component/mechanism.hpp"

namespace pinyard::copying {

// The export has ended, or its owner has. share/ finds out which, and tells the caller.
[[gnu::cold]] Error export_ended() noexcept;
// The owner's buffer, or for some mechanisms the caller's, has an unmapped or protected page.
[[gnu::cold]] Error hole_after(std::size_t done, std::size_t size) noexcept;

// An export, or the part of it that a transfer needs, as this process has mapped it.
struct MappedExport {
  const component::Remote& owner;
  component::ExportId id;
  std::uintptr_t origin;  // where offset 0 would lie
};

// Each stops early if the export ends. Writes are fenced. None allocates or takes a lock, so a
// signal handler may jump out of them.
Result<void> copy_range(component::Direction direction, const MappedExport& exported,
                        std::size_t offset, const Buffer& local) noexcept;
Result<void> copy_list(component::Direction direction, const MappedExport& exported,
                       const component::List& list) noexcept;

}  // namespace pinyard::copying
