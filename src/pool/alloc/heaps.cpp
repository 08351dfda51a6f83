#include "pool/alloc/heaps.hpp"

#include "base/arithmetic.hpp"
#include "base/lifetime.hpp"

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

}  // namespace pinyard::pool
