// The allocator of large blocks. Whatever it declines goes to the next allocator.
//
// Its lock is never held during a call of another library, so memory hooks may allocate.
#pragma once

#include "arena.hpp"

namespace pinyard::heap {

extern constinit std::size_t min_size;  // of a block; SIZE_MAX until the heap is turned on

void turn_on(const service::Options& options) noexcept;

struct Block {
  Arena* arena = nullptr;
  Run run;

  explicit operator bool() const noexcept { return arena != nullptr; }
  [[nodiscard]] std::size_t size() const noexcept { return arena->range_of(run).size(); }
};

Block find_aligned_block(const void* address) noexcept;

// Our blocks start on a page of 4 KiB or more, and few of the next allocator's do.
inline bool may_be_block(const void* address) noexcept {
  return __builtin_expect(reinterpret_cast<std::uintptr_t>(address) % (4 * KiB) == 0, 0) != 0;
}

// The block that starts at this address.
inline Block find_block(const void* address) noexcept {
  return may_be_block(address) ? find_aligned_block(address) : Block{};
}

struct Request {
  std::size_t size = 0;
  std::size_t alignment = 1;  // a power of two
  bool zeroed = false;
  bool growing = false;  // zeroed, untouched, and with room to double in place
};

// None of these changes errno.
void* allocate(const Request& request) noexcept;  // null: declined
void release(Block block) noexcept;
bool resize_in_place(Block block, std::size_t size) noexcept;
void move_and_release(Block block, void* zeroes) noexcept;  // keeps a sparse block sparse
bool give_back_spare() noexcept;

// Makes private the block around an address, if there is one: a stack, which a child needs at once.
void make_block_private(const void* address) noexcept;

// Makes no more blocks and unmaps all free space, before a call that would charge for it.
void close() noexcept;
bool is_closed() noexcept;

// Those that hold shared pages, which none does in a child until it makes its own.
std::span<Arena> shared_arenas() noexcept;

// False in a child whose fork ran no handler: the shared pages and the service are not there.
bool is_attached() noexcept;

// Whether the limits that count address space, or the kernel's accounting, allow sparse mappings.
bool may_map_freely() noexcept;

// Between the first and one of the others, no block is made or grown. Nobody waits for that, since
// a thread that allocates may hold a lock that fork() takes.
void begin_fork() noexcept;
void end_fork_in_parent() noexcept;
void end_fork_in_child(bool may_start_threads) noexcept;

}  // namespace pinyard::heap
