#include "pool/alloc/heaps.hpp"

#include "base/arithmetic.hpp"
#include "base/lifetime.hpp"
#include "pool/format/layout.hpp"

namespace pinyard::pool {

component::Component& heap_component(Heap heap) {
  struct Listed : component::Component {
    Listed(std::string_view name, int priority) noexcept
        : Component{component::Kind::heap,
                    {.name = name, .priority = priority, .checkpoint_ready = true}} {}
  };
  struct All {
    Listed slab{"slab", 80}, range{"range", 50}, bump{"bump", 10};
  };
  All& all = immortal<All>();
  return heap == Heap::slab ? all.slab : heap == Heap::range ? all.range : all.bump;
}

Result<Heap> choose_heap(Heap asked, Memory memory, std::size_t size) noexcept {
  if (asked == Heap::slab || asked == Heap::range || asked == Heap::bump) return asked;
  if (asked != Heap::automatic)
    return fail(Errc::invalid, "there is no heap of number ", static_cast<int>(asked));
  // Slabs trade space for speed, which does not pay where space is scarce.
  return memory == Memory::host && size >= 4 * MiB ? Heap::slab : Heap::range;
}

std::size_t headroom_for(std::size_t size, Heap heap) noexcept {
  constexpr std::size_t unit = std::size_t{1} << slab_unit_shift;
  // A size class is at most an eighth larger than its block. A range rounds up to a page at most,
  // unless it asks for more alignment, and that costs nothing where the sizes are round.
  std::size_t wanted = 0;
  if (heap == Heap::slab) wanted = std::min(size / 8, 4 * MiB) + 64 * KiB;
  if (heap == Heap::range && size % unit != 0) wanted = std::min(size / 2 + 1, 96 * KiB);
  return std::min(align_up(wanted, unit), largest_pool - align_up(size, unit));
}

}  // namespace pinyard::pool
