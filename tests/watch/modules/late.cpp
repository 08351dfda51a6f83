// Links the shared library, and first uses it in a constructor, under the dynamic loader's lock.
#include <sys/mman.h>

#include "watch/snapshot.hpp"

namespace {

bool follow_an_unmap() {
  constexpr std::size_t size = 64 << 10;
  constexpr int rights = PROT_READ | PROT_WRITE;
  auto cache = pinyard::make_cache(pinyard::test::SnapshotRegistrar{});
  void* memory = mmap(nullptr, size, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const bool followed = cache && pinyard::test::caches_afresh(*cache, memory) &&
                        madvise(memory, size, MADV_DONTNEED) == 0 &&
                        pinyard::test::caches_afresh(*cache, memory);
  // stats() delivers the loss. Until then this copy would watch what is mapped beside the old
  // range.
  return munmap(memory, size) == 0 && followed && cache->stats().entries == 0;
}

}  // namespace

extern "C" {
bool followed_an_unmap = follow_an_unmap();
}
