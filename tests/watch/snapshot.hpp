// A double for a device that is fast enough to lose races: like a pin, it goes on seeing the page
// that was there at registration. Needs only the public headers.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstring>

#include <pinyard/cache.hpp>

namespace pinyard::test {

struct SnapshotRegistrar {
  using Key = std::uint64_t;  // the word at `offset` in the first page, when it was pinned
  static constexpr std::size_t offset = 2048;

  static Result<Key> pin(const PinRequest& request) {
    Key word = 0;
    std::memcpy(&word, request.range.bytes().data() + offset, sizeof word);
    return word;
  }
  static void unpin(Key /*unused*/) {}
};
using SnapshotCache = Cache<SnapshotRegistrar::Key>;

// Writes a word that was never used before into a page, and returns it.
inline std::uint64_t stamp(void* page) {
  static std::atomic<std::uint64_t> last{0};
  const std::uint64_t word = ++last;
  std::memcpy(static_cast<char*>(page) + SnapshotRegistrar::offset, &word, sizeof word);
  return word;
}

// Stamps a new page. True if the cache then registers it, and finds that registration again.
inline bool caches_afresh(SnapshotCache& cache, void* page) {
  const std::uint64_t word = stamp(page);
  const Buffer buffer{page, 4096};
  const auto first = cache.acquire(buffer, Access::local_write);
  const auto second = cache.find(buffer, Access::local_write);
  return first && first->key() == word && second && second.key() == word;
}

}  // namespace pinyard::test
