// How the rest of the library finds the shared pool that an address belongs to.
#pragma once

#include <functional>
#include <memory>

#include "pool/member/membership.hpp"
#include "pool/member/registry.hpp"

namespace pinyard::pool {

// The shared pool whose extent holds all of the range, or null. The result keeps the mapping and
// the file open. Takes a lock, and no system call.
std::shared_ptr<const SharedRegion> find_shared_region(std::uintptr_t address,
                                                       std::size_t size) noexcept;

// Runs the action once, with no lock held, when this process lets go of the region; never in a
// forked child. The caller keeps the region alive during this call. May throw std::bad_alloc.
void when_region_ends(const SharedRegion& region, std::function<void()> action);

// The observer first hears of the pools that there are. May throw std::bad_alloc.
void observe_regions(RegionObserver& observer);
void stop_observing_regions(RegionObserver& observer) noexcept;

// A duplicate of SharedRegion::file, for another process; `file` is unchecked input. Unlike
// find_shared_region(), it never delays the end of a pool.
Result<os::Descriptor> pass_region_file(int file);

// For a range of a shared pool whose export has ended under a View.
Result<void> keep_while_viewed(Range range) noexcept;

// Asks for huge pages under a range of a shared pool that is in use. Cheap when repeated.
void prefer_huge_pages(std::uintptr_t address, std::size_t size) noexcept;

}  // namespace pinyard::pool
