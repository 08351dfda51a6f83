// The malloc family. A small request costs one comparison and a jump.
#include <cstring>

#include "heap.hpp"
#include "next.hpp"

namespace pinyard::heap {
namespace {

// A smaller block is copied whole when it moves; its successor may then reuse spare pages.
constexpr std::size_t sparse_from = 4 * MiB;

// A bad alignment is left to the next allocator, to answer in its own way.
void* allocate_if_large(std::size_t size, std::size_t alignment = 1) noexcept {
  if (size < min_size || !std::has_single_bit(alignment)) [[likely]] {
    return nullptr;
  }
  return allocate({.size = size, .alignment = alignment});
}

[[gnu::noinline]] void* malloc_large(std::size_t size) noexcept {
  void* const block = allocate({.size = size});
  return block != nullptr ? block : next().malloc(size);
}

[[gnu::noinline]] void free_aligned(void* address) noexcept {
  const Block block = find_aligned_block(address);
  block ? release(block) : next().free(address);
}

void* resize_block(Block block, void* address, std::size_t size) noexcept {
  if (size == 0) return release(block), nullptr;
  if (size >= min_size && resize_in_place(block, size)) return address;
  if (size > block.size() && block.size() >= sparse_from) {
    void* moved = allocate({.size = size, .growing = true});
    if (moved == nullptr) moved = next().calloc(1, size);
    if (moved != nullptr) move_and_release(block, moved);
    return moved;
  }
  void* const moved = size >= min_size ? malloc_large(size) : next().malloc(size);
  if (moved == nullptr) return size <= block.size() ? address : nullptr;
  std::memcpy(moved, address, std::min(size, block.size()));
  release(block);
  return moved;
}

// One that is far above the threshold was declined, and stays where the kernel can move it.
void* grow_ordinary(void* address, std::size_t size) noexcept {
  const std::size_t old_size = address != nullptr ? next().malloc_usable_size(address) : 0;
  void* const moved =
      old_size < size && old_size / 2 < min_size ? allocate({.size = size}) : nullptr;
  if (moved == nullptr) return next().realloc(address, size);
  if (address != nullptr) std::memcpy(moved, address, old_size);
  next().free(address);
  return moved;
}

void* resize(void* address, std::size_t size) noexcept {
  if (const Block block = find_block(address)) return resize_block(block, address, size);
  return size < min_size ? next().realloc(address, size) : grow_ordinary(address, size);
}

void free_any(void* address) noexcept {
  may_be_block(address) ? free_aligned(address) : next().free(address);
}

}  // namespace

PINYARD_INTERPOSE void* malloc(std::size_t size) noexcept {
  return size < min_size ? next().malloc(size) : malloc_large(size);
}

PINYARD_INTERPOSE void free(void* address) noexcept { free_any(address); }
PINYARD_INTERPOSE void free_sized(void* address, std::size_t) noexcept { free_any(address); }
PINYARD_INTERPOSE void free_aligned_sized(void* address, std::size_t, std::size_t) noexcept {
  free_any(address);
}

PINYARD_INTERPOSE void* calloc(std::size_t count, std::size_t each) noexcept {
  const std::size_t size = checked_multiply(count, each).value_or(0);
  void* const block = size < min_size ? nullptr : allocate({.size = size, .zeroed = true});
  return block != nullptr ? block : next().calloc(count, each);
}

PINYARD_INTERPOSE void* realloc(void* address, std::size_t size) noexcept {
  return resize(address, size);
}

PINYARD_INTERPOSE void* reallocarray(void* address, std::size_t count, std::size_t each) noexcept {
  if (const auto size = checked_multiply(count, each)) return ::realloc(address, *size);
  errno = ENOMEM;
  return nullptr;
}

PINYARD_INTERPOSE void* memalign(std::size_t alignment, std::size_t size) noexcept {
  void* const block = allocate_if_large(size, alignment);
  return block != nullptr ? block : next().memalign(alignment, size);
}

PINYARD_INTERPOSE void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  void* const block = allocate_if_large(size, alignment);
  return block != nullptr ? block : next().aligned_alloc(alignment, size);
}

PINYARD_INTERPOSE int posix_memalign(void** out, std::size_t alignment, std::size_t size) noexcept {
  void* const block = alignment < sizeof(void*) ? nullptr : allocate_if_large(size, alignment);
  if (block == nullptr) return next().posix_memalign(out, alignment, size);
  *out = block;
  return 0;
}

PINYARD_INTERPOSE void* valloc(std::size_t size) noexcept {
  void* const block = allocate_if_large(size);
  return block != nullptr ? block : next().valloc(size);
}

// jemalloc has none, and libc's would give a block that jemalloc cannot free.
PINYARD_INTERPOSE void* pvalloc(std::size_t size) noexcept {
  return ::memalign(os::page_size(), checked_align_up(size, os::page_size()).value_or(SIZE_MAX));
}

PINYARD_INTERPOSE std::size_t malloc_usable_size(void* address) noexcept {
  const Block block = find_block(address);
  return block ? block.size() : next().malloc_usable_size(address);
}

PINYARD_INTERPOSE int malloc_trim(std::size_t pad) noexcept {
  const bool gave = give_back_spare();
  return next().malloc_trim(pad) != 0 || gave ? 1 : 0;
}

}  // namespace pinyard::heap
