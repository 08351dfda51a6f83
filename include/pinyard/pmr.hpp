// A pool as a std::pmr::memory_resource.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory_resource>
#include <new>

#include <pinyard/pool.hpp>

namespace pinyard {

// Borrows the Pool, which must stay where it is and outlive what is allocated. Any number of
// threads may use it. allocate() throws std::bad_alloc when the pool is full, or when its memory is
// not for plain loads and stores; without exceptions it aborts.
class PoolResource final : public std::pmr::memory_resource {
 public:
  explicit PoolResource(Pool& pool) noexcept : pool_{&pool} {}

  Pool& pool() const noexcept { return *pool_; }

 private:
  void* do_allocate(std::size_t size, std::size_t alignment) override {
    Result<Block> block = pool_->allocate(size != 0 ? size : 1, alignment);
    if (!block) refuse();
    const Memory memory = block->buffer().memory();
    if (memory != Memory::host && memory != Memory::cuda_managed) refuse();
    return reinterpret_cast<void*>(block->release().address());
  }

  void do_deallocate(void* address, std::size_t, std::size_t) override {
    // The Block frees it. In a forked child there is none, and the parent keeps the memory.
    static_cast<void>(pool_->adopt(reinterpret_cast<std::uintptr_t>(address)));
  }

  // Without a dynamic_cast, which would need RTTI.
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  [[noreturn]] static void refuse() {
#if defined(__cpp_exceptions)
    throw std::bad_alloc{};
#else
    std::abort();
#endif
  }

  Pool* pool_;
};

}  // namespace pinyard
