#include "watch/race.hpp"

#include <malloc.h>

#include <cstdlib>
#include <future>

#include "support/results.hpp"

namespace pinyard::test {
namespace {

Tally run_rounds(SnapshotCache& cache, Allocator allocator, std::uint64_t rounds) {
  Tally tally;
  while (rounds-- > 0) {
    const Bytes buffer = allocator.take();
    const Bytes page = whole_pages_in(buffer.data(), buffer.size()).first(pages(1));
    const std::uint64_t word = stamp(page.data());
    {
      const auto first = must(cache.acquire(page, Access::local_write));
      const auto second = cache.find(page, Access::local_write);
      tally.stale += first.key() != word || (second && second.key() != word) ? 1 : 0;
      tally.false_alarms += first.stale() ? 1 : 0;
      tally.hits += second ? 1 : 0;
    }
    allocator.give_back(buffer);
  }
  return tally;
}

}  // namespace

const Allocator large_mallocs{[] {
                                return Bytes{static_cast<std::byte*>(std::malloc(MiB)), MiB};
                              },
                              [](Bytes buffer) { std::free(buffer.data()); }};

Tally race(SnapshotCache& cache, Allocator allocator, std::uint64_t rounds_each) {
  mallopt(M_MMAP_THRESHOLD, 128 * KiB);  // or glibc would learn to keep the blocks
  auto rival = std::async(std::launch::async, run_rounds, std::ref(cache), allocator, rounds_each);
  const Tally ours = run_rounds(cache, allocator, rounds_each);
  const Tally theirs = rival.get();
  return {ours.stale + theirs.stale, ours.false_alarms + theirs.false_alarms,
          ours.hits + theirs.hits};
}

}  // namespace pinyard::test
