#include "mpool_module.hpp"

#include <dlfcn.h>
#include <opal/mca/mpool/base/base.h>
#include <opal/util/output.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <new>

namespace pinyard::openmpi {
namespace {

// Without hints, a tiny block is declined, since Open MPI's record of it costs more than malloc. A
// larger one is taken from malloc here, as stock does: without the records between such blocks,
// glibc would shrink its heap at each free, and the pages would be faulted in again.
constexpr std::size_t largest_tiny_size = 256;
// glibc unmaps a block above this size at its free. A pool keeps it for a second, and so takes only
// as many as fit in so much room.
constexpr std::size_t largest_heap_size = std::size_t{32} << 20U;
constexpr std::size_t room_for_huge_blocks = std::size_t{256} << 20U;

// A block from malloc is marked with its own address. A pool's whole header would add 48 bytes.
constexpr std::size_t heap_header_size = alignof(std::max_align_t);

void* allocate_on_heap(std::size_t size) noexcept {
  auto* const start = static_cast<std::byte*>(std::malloc(heap_header_size + size));
  if (start == nullptr) return nullptr;
  void* const address = start + heap_header_size;
  mark_before(address) = reinterpret_cast<std::uintptr_t>(address);
  return address;
}

bool free_on_heap(void* address) noexcept {
  const auto mark = reinterpret_cast<std::uintptr_t>(address);
  if (mark % heap_header_size != 0 || mark_before(address) != mark) return false;
  std::free(static_cast<std::byte*>(address) - heap_header_size);
  return true;
}

Mpool& mpool_of(mca_mpool_base_module_t* module) noexcept { return *static_cast<Mpool*>(module); }

// A pool asks for huge pages, so the first touch of a sparse block would clear a whole one.
PoolOptions with_pages_of_malloc(PoolOptions options) {
  std::string modes;
  std::getline(std::ifstream{"/sys/kernel/mm/transparent_hugepage/enabled"}, modes);
  if (modes.find("[always]") == std::string::npos) {
    options.page_size = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  }
  return options;
}

// A pool reserves nothing, so the kernel's limit on overcommitting never sees it.
bool malloc_could_map(std::size_t size) noexcept {
  void* trial = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (trial == MAP_FAILED) return false;
  ::munmap(trial, size);
  return true;
}

// Open MPI's mca_mpool_base_alloc() answers a null by calling malloc, and then keeps no record of
// the block, which makes it faster than any module can be. A transport takes a null for a failure.
bool falls_back_on_malloc(const void* caller) noexcept {
  static constinit std::atomic<const void*> known{nullptr};
  if (caller == nullptr) return false;
  if (caller == known.load(std::memory_order_relaxed)) [[likely]] {
    return true;
  }
  Dl_info symbol{};
  if (::dladdr(caller, &symbol) == 0 || symbol.dli_sname == nullptr ||
      std::strcmp(symbol.dli_sname, "mca_mpool_base_alloc") != 0) {
    return false;
  }
  known.store(caller, std::memory_order_relaxed);
  return true;
}

// Not a lambda, whose return address may lie in the function that wraps it.
void* allocate_for_caller(mca_mpool_base_module_t* module, std::size_t size, std::size_t alignment,
                          std::uint32_t /*flags*/) noexcept {
  return mpool_of(module).allocate(size, alignment, __builtin_return_address(0));
}

}  // namespace

Mpool::Mpool(mca_mpool_base_component_t& component, std::string_view hints, const PoolOptions& pool,
             bool counts)
    : mca_mpool_base_module_t{},
      hints_{hints},
      on_host_{pool.memory == Memory::host},
      counts_{counts},
      pool_{hints.empty() ? with_pages_of_malloc(pool) : pool},
      largest_granted_{GrowingPool::largest_unchecked_size} {
  using Module = mca_mpool_base_module_t;
  mpool_component = &component;
  mpool_alloc = allocate_for_caller;
  mpool_realloc = [](Module* self, void* address, std::size_t size) {
    return mpool_of(self).reallocate(address, size);
  };
  mpool_free = [](Module* self, void* address) { mpool_of(self).free(address); };
  mpool_finalize = [](Module*) {};
  flags = MCA_MPOOL_FLAGS_MPI_ALLOC_MEM;
  mpool_allocation_unit = 1;
  mpool_name = component.mpool_version.mca_component_name;
}

[[gnu::always_inline]] inline bool Mpool::may_decline(const void* caller) const noexcept {
  return hints_.empty() && mca_mpool_base_default_module != this && falls_back_on_malloc(caller);
}

void* Mpool::allocate(std::size_t size, std::size_t alignment, const void* caller) noexcept {
  const bool is_plain =
      size <= largest_heap_size && alignment <= heap_header_size && may_decline(caller);
  if (is_plain && size <= largest_tiny_size) return nullptr;
  void* address = is_plain ? allocate_on_heap(size) : pool_.try_allocate(size, alignment);
  if (address == nullptr) address = allocate_slowly(size, alignment, caller);
  if (counts_ && address != nullptr) ++allocations_;
  return address;
}

[[gnu::noinline]] void* Mpool::allocate_slowly(std::size_t size, std::size_t alignment,
                                               const void* caller) noexcept try {
  const bool optional = size > largest_heap_size && may_decline(caller);
  if (optional && size > room_for_huge_blocks) return nullptr;
  // Then malloc fails too, and Open MPI answers MPI_ERR_NO_MEM.
  if (size > largest_granted_.load(std::memory_order_relaxed) && !may_overcommit(size)) {
    return nullptr;
  }
  const Result<void*> address =
      pool_.allocate(size, alignment, optional ? room_for_huge_blocks : SIZE_MAX);
  if (address) [[likely]] {
    return *address;
  }
  // Open MPI falls back without a word, so the first failure is told.
  if (!may_decline(caller) && !complained_.exchange(true)) {
    report("MPI_Alloc_mem falls back on malloc", address.error());
  }
  return nullptr;
} catch (const std::bad_alloc&) {
  return nullptr;
}

// Twice as much is tried first, so that sizes which keep rising seldom come here.
[[gnu::cold]] bool Mpool::may_overcommit(std::size_t size) noexcept {
  for (const std::size_t tried : {std::max(size, 2 * size), size}) {
    if (on_host_ && !malloc_could_map(tried)) continue;
    largest_granted_.store(tried, std::memory_order_relaxed);
    return true;
  }
  return false;
}

void* Mpool::reallocate(void* address, std::size_t size) noexcept try {
  if (address == nullptr) return allocate(size, 0, nullptr);
  const Result<Buffer> old = pool_.block_at(address);
  void* moved = old ? allocate(size, 0, nullptr) : nullptr;
  if (moved == nullptr) return nullptr;
  const Buffer kept = *old->slice(0, std::min(size, old->size()));
  const Buffer target{kept.memory(), reinterpret_cast<std::uintptr_t>(moved), size, kept.device()};
  const bool copied = static_cast<bool>(copy(target, kept));
  free(copied ? address : moved);
  return copied ? moved : nullptr;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void Mpool::free(void* address) noexcept {
  if (address == nullptr) return;
  if (!(hints_.empty() && free_on_heap(address)) && !pool_.free(address)) [[unlikely]] {
    return report("cannot free a block", Error::literal(Errc::invalid, "none in use starts there"));
  }
  if (counts_) ++frees_;
}

void Mpool::print_stats() noexcept {
  const GrowthStats stats = pool_.stats();
  opal_output(0,
              "pinyard mpool \"%s\": allocations=%" PRIu64 " frees=%" PRIu64 " pools=%" PRIu64
              " refusals=%" PRIu64,
              hints_.c_str(), allocations_.load(), frees_.load(), stats.pools, stats.refusals);
}

}  // namespace pinyard::openmpi
