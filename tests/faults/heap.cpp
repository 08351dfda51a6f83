#include "faults/heap.hpp"

#include <malloc.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "faults/fault.hpp"

extern "C" void* __libc_memalign(std::size_t alignment, std::size_t size);
extern "C" void __libc_free(void* block);

namespace pinyard::test {
namespace {

constinit std::atomic<std::size_t> heap_bytes{0};

// The last word of each block.
std::size_t& size_asked_for(void* block) noexcept {
  return static_cast<std::size_t*>(block)[::malloc_usable_size(block) / sizeof(std::size_t) - 1];
}

void* counted_block(std::size_t size, std::size_t alignment = alignof(std::max_align_t)) noexcept {
  Fault* fault = current_fault;
  const bool refused = size > PTRDIFF_MAX || (fault && fault->strikes(Failing::allocation));
  void* block = refused ? nullptr : __libc_memalign(alignment, size + sizeof size);
  if (block == nullptr) {
    errno = ENOMEM;
  } else {
    heap_bytes += size_asked_for(block) = size;
  }
  return block;
}

}  // namespace

std::size_t live_heap_bytes() noexcept { return heap_bytes; }

extern "C" {

void* malloc(std::size_t size) noexcept { return counted_block(size); }

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return counted_block(size, alignment);
}

void* memalign(std::size_t alignment, std::size_t size) noexcept {
  return counted_block(size, alignment);
}

int posix_memalign(void** block, std::size_t alignment, std::size_t size) noexcept {
  *block = counted_block(size, alignment);
  return *block != nullptr ? 0 : ENOMEM;
}

void* calloc(std::size_t count, std::size_t each) noexcept {
  std::size_t size = 0;
  void* block = counted_block(__builtin_mul_overflow(count, each, &size) ? SIZE_MAX : size);
  return block != nullptr ? std::memset(block, 0, size) : nullptr;
}

void free(void* block) noexcept {
  if (block == nullptr) return;
  const std::size_t size = size_asked_for(block);
  heap_bytes -= size;
  ::explicit_bzero(block, std::min<std::size_t>(size, 4096));  // so that a later use crashes
  __libc_free(block);
}

void* realloc(void* old, std::size_t size) noexcept {
  void* block = counted_block(size);
  if (block != nullptr && old != nullptr) {
    std::memcpy(block, old, std::min(size, size_asked_for(old)));
    free(old);
  }
  return block;
}

}  // extern "C"

}  // namespace pinyard::test
