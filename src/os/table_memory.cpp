#include "os/table_memory.hpp"

#include "base/lifetime.hpp"
#include "base/sanitizers.hpp"
#include "os/mapping.hpp"

namespace pinyard::os {
namespace {

class TableChunks final : public std::pmr::memory_resource {
  // A leak checker would miss the pointers in a mapping.
  static bool is_mapped(std::size_t size) noexcept { return size >= 256 * KiB && !under_asan; }

  void* do_allocate(std::size_t size, std::size_t alignment) override {
    if (!is_mapped(size)) return std::pmr::new_delete_resource()->allocate(size, alignment);
    auto chunk = Mapping::create({.size = size, .alignment = alignment, .table = true});
    if (!chunk) throw std::bad_alloc{};
    return chunk->release().pointer();
  }
  void do_deallocate(void* chunk, std::size_t size, std::size_t alignment) override {
    if (!is_mapped(size))
      return std::pmr::new_delete_resource()->deallocate(chunk, size, alignment);
    ::munmap(chunk, size);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

}  // namespace

TableMemory::TableMemory() noexcept : monotonic_buffer_resource{&immortal<TableChunks>()} {}

}  // namespace pinyard::os
