// What the preloaded library needs of pinyard itself. It lies in a library of its own, with private
// copies of pinyard and libstdc++, so that neither can meet the program's, nor its operator new.
//
// The pools and the endpoint live on a thread with a descriptor table of its own. So the program
// sees none of their descriptors, and may close or replace any number.
#pragma once

#include <sys/uio.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/range.hpp"

#pragma GCC visibility push(default)
namespace pinyard::heap::service {

inline constexpr std::size_t max_arenas = 32;

// The state of a page of an arena. Peers use their mapping only where it is exactly `in_block`, but
// for the bits that concern fork().
enum PageBit : std::uint8_t {
  in_block = 1,
  replaced = 2,  // the owner has other memory at this address, or none
  wiped_on_fork = 4,
  left_on_fork = 8,
  unreadable = 16,
  unwritable = 32,
  executable = 64,
};

struct Options {
  std::size_t min_size = SIZE_MAX;
  std::size_t spare_bytes = 0;
  bool print_stats = false;
  const char* problem = nullptr;  // with the settings; the heap then stays off
};

// Call it at the start of the process. Nothing else here works before, or in a forked child until
// restart_in_child().
Options start() noexcept;
void restart_in_child() noexcept;

// Ends the threads for good, and with them all lending and borrowing. Arenas stay mapped. False if
// none ran.
bool stop() noexcept;

// False on the service's own threads, which allocate too, and in a child of vfork().
bool may_call() noexcept;

// A block of a shared pool: one PageBit byte for each page, and then the pages.
struct SharedPages {
  std::uint8_t* states = nullptr;
  Range pages;
  std::uint64_t file_offset = 0;  // of the first page
  std::array<char, 64> path{};    // opens the pool's file, until stop()
};

// Makes it and lends it, for the rest of the process's life. No forked child inherits it. One
// thread at a time.
std::optional<SharedPages> make_shared_pages(std::size_t size, std::size_t alignment) noexcept;

// Peers ask the kernel again whether they may reach this process.
void permissions_changed() noexcept;

struct Transfer {
  pid_t pid;
  bool writes;
  std::span<const iovec> local;
  std::span<const iovec> remote;
  bool (*is_usable)(Range local, bool for_writing) noexcept;
};

// Each answers the bytes that it copied, or nothing if the kernel's answer must stand.
std::optional<std::size_t> copy_by_mapping(const Transfer& transfer) noexcept;
// For a transfer that the kernel has refused, if its owner allows more.
std::optional<std::size_t> copy_by_relay(const Transfer& transfer) noexcept;

// Whether the pages that hold these bytes are plain shared ones.
inline bool are_plain(const std::uint8_t* states, std::size_t count) noexcept {
  std::uint8_t odd = 0;
  for (std::size_t i = 0; i < count; ++i) odd |= states[i] ^ in_block;
  return (odd & ~(wiped_on_fork | left_on_fork)) == 0;
}

}  // namespace pinyard::heap::service
#pragma GCC visibility pop
