// Run with an allocator preloaded that gives freed pages back at once. It keeps the addresses, so
// only a real pin can tell old pages from new. Prints how many of its buffers were stale.
#include <cstdlib>
#include <future>
#include <iostream>
#include <string_view>

#include "watch/judge.hpp"

namespace {

using namespace pinyard;

int count_stale(Watch mode) {
  const auto judge = test::make_uring_judge(mode);
  int stale = 0;
  for (std::size_t round = 0; round < 200; ++round) {
    const std::size_t size = (round % 2 == 0 ? 1 : 40) * MiB;
    void* block = std::malloc(size);
    const test::Bytes memory = test::whole_pages_in(block, size).subspan(size / 2, 16 * KiB);
    stale += judge->agrees_on(memory) ? 0 : 1;
    if (!judge->has_cached(memory)) std::abort();
    std::free(block);
  }
  return stale;
}

}  // namespace

int main(int count, char** arguments) {
  const bool blind = count > 1 && std::string_view{arguments[1]} == "--watching-off";
  const Watch mode = blind ? Watch::manual : Watch::automatic;
  auto rival = std::async(std::launch::async, count_stale, mode);
  std::cout << count_stale(mode) + rival.get();
}
