// Routes on which glibc takes the pages away by itself.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <memory>

#include "watch/routes.hpp"

namespace pinyard::test {
namespace {

struct Free {
  void operator()(void* block) const { std::free(block); }
};
using HeapBlock = std::unique_ptr<void, Free>;

HeapBlock heap_block(std::size_t size) { return HeapBlock{std::malloc(size)}; }

Bytes middle_of(const HeapBlock& block, std::size_t size) {
  return whole_pages_in(block.get(), size).subspan(align_down(size / 2, pages(1)), trial_size);
}

void map_blocks_from(std::size_t size) {
  mallopt(M_MMAP_THRESHOLD, static_cast<int>(size));
  mallopt(M_TRIM_THRESHOLD, 128 * KiB);
  malloc_trim(0);
}

void check_in_hole(Trial& trial) {
  refill(trial.memory());
  trial.check();
  unmap(Via::libc, trial.memory());
}

void check_in_new_block(Trial& trial, std::size_t size) {
  const HeapBlock block = heap_block(size);
  if (!Range::of(block.get(), size).contains(Range::of(trial.memory()))) throw Disturbed{};
  trial.check();
}

// What the cache allocates then comes from this gap, and leaves the top of the heap alone.
HeapBlock leave_a_gap() {
  const HeapBlock gap = heap_block(2 * MiB);
  return heap_block(MiB);
}

void free_mapped_block(Trial& trial) {
  map_blocks_from(128 * KiB);
  HeapBlock block = heap_block(16 * MiB);
  trial.cache(middle_of(block, 16 * MiB));
  block.reset();
  check_in_hole(trial);
}

template <std::size_t new_size>
void reallocate_mapped_block(Trial& trial) {
  map_blocks_from(128 * KiB);
  HeapBlock block = heap_block(16 * MiB);
  trial.cache(middle_of(block, 16 * MiB));
  block.reset(std::realloc(block.release(), new_size));
  check_in_hole(trial);
}

void trim_top(Trial& trial) {
  map_blocks_from(32 * MiB);
  const HeapBlock below = leave_a_gap();
  HeapBlock top = heap_block(8 * MiB);
  trial.cache(middle_of(top, 8 * MiB));
  top.reset();
  check_in_new_block(trial, 8 * MiB);
}

void trim_inside(Trial& trial) {
  map_blocks_from(32 * MiB);
  HeapBlock inner = heap_block(8 * MiB);
  const HeapBlock above = heap_block(8 * MiB);
  trial.cache(middle_of(inner, 8 * MiB));
  inner.reset();
  malloc_trim(0);
  check_in_new_block(trial, 8 * MiB);
}

void delete_arena_heap(Trial& trial) {
  map_blocks_from(32 * MiB);
  const HeapBlock below = leave_a_gap();
  const HeapBlock first = heap_block(25 * MiB);
  const HeapBlock second = heap_block(25 * MiB);
  HeapBlock in_next_heap = heap_block(25 * MiB);  // an arena's heap holds 64 MiB
  trial.cache(middle_of(in_next_heap, 25 * MiB));
  in_next_heap.reset();
  check_in_hole(trial);
}

template <void (*route)(Trial&)>
void in_a_thread(Trial& trial) {
  std::async(std::launch::async, route, std::ref(trial)).get();
}

void cache_deep_in_stack(Trial& trial) {
  auto* const frame = static_cast<std::byte*>(__builtin_frame_address(0));
  trial.cache(whole_pages_in(frame - MiB, 2 * trial_size));
}

// glibc empties the stack of a thread that ends, and keeps it mapped for the next one.
void end_thread(Trial& trial) {
  in_a_thread<cache_deep_in_stack>(trial);
  trial.check();
}

void close_library(Trial& trial) {
  if (access(ZEROES_MODULE, R_OK) != 0) throw Unavailable{"this user cannot read the build"};
  void* library = dlopen(ZEROES_MODULE, RTLD_NOW);
  ASSERT_NE(library, nullptr) << dlerror();
  trial.cache(whole_pages_in(dlsym(library, "zeroes"), 4 * trial_size).subspan(trial_size));
  dlclose(library);
  check_in_hole(trial);
}

}  // namespace

std::span<const Route> library_routes() {
  using enum Route::Trait;
  static constexpr Route routes[] = {
      {"free", glibc_malloc, free_mapped_block},
      {"realloc to grow", glibc_malloc, reallocate_mapped_block<256 * MiB>},
      {"realloc to shrink", glibc_malloc, reallocate_mapped_block<MiB>},
      {"heap trim", glibc_malloc, trim_top},
      {"malloc_trim", glibc_malloc, trim_inside},
      {"arena trim", glibc_malloc, in_a_thread<trim_top>},
      {"arena heap deleted", glibc_malloc, in_a_thread<delete_arena_heap>},
      {"thread exit", glibc_malloc, end_thread},
      {"dlclose", 0, close_library},
  };
  return routes;
}

}  // namespace pinyard::test
