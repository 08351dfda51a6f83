// How the rest of the library finds the shared pool that an address belongs to.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

namespace pinyard::pool {

using PoolId = std::array<std::uint64_t, 2>;

// This process's mapping of the whole file of a shared pool.
struct SharedRegion {
  PoolId id = {};           // random, and equal in every member; a copy of a pool's file has it too
  int file = -1;            // carries no lock, so it may be passed on
  std::uintptr_t base = 0;  // where offset 0 of the file is mapped
  std::size_t size = 0;
  std::size_t page_size = 0;
  std::uintptr_t extent = 0;  // where the blocks begin
};

// The shared pool whose extent holds all of the range, or null. The result keeps the mapping and
// the file open. Takes a lock, and no system call.
std::shared_ptr<const SharedRegion> find_shared_region(std::uintptr_t address,
                                                       std::size_t size) noexcept;

// Runs the action once, with no lock held, when this process lets go of the region; never in a
// forked child. The caller keeps the region alive during this call. May throw std::bad_alloc.
void when_region_ends(const SharedRegion& region, std::function<void()> action);

// Asks for huge pages under a range of a shared pool that is in use. Cheap when repeated.
void prefer_huge_pages(std::uintptr_t address, std::size_t size) noexcept;

}  // namespace pinyard::pool
