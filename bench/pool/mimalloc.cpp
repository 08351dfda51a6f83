// The limit: an allocator that serves one process, and need not survive a death.
#include <mimalloc.h>

#include "pool/cases.hpp"

namespace bench {
namespace {

struct MimallocHeap {
  using Block = void*;

  static Block allocate(std::size_t size) { return ::mi_malloc(size); }
  static void free(Block block) { ::mi_free(block); }
  static Block address(Block block) { return block; }
};

[[maybe_unused]] const bool added = add_cases_of_one_process<MimallocHeap>();

}  // namespace
}  // namespace bench
