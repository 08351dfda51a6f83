#include "pool/alloc/heaps.hpp"

#include "base/arithmetic.hpp"
#include "base/lifetime.hpp"
#include "component/registry.hpp"

namespace pinyard::pool {
namespace {

class BuiltInHeap : public component::HeapChoice {
 public:
  BuiltInHeap(Heap heap, std::string_view name, int priority) noexcept
      : HeapChoice{{.name = name, .priority = priority, .checkpoint_ready = true}}, heap_(heap) {}

  Heap heap() const noexcept override { return heap_; }

  // Slabs trade space for speed, which does not pay where space is scarce.
  bool suits(Memory memory, std::size_t size) const noexcept override {
    return heap_ != Heap::slab || (memory == Memory::host && size >= 4 * MiB);
  }

 private:
  Heap heap_;
};

}  // namespace

component::HeapChoice& slab_heap() {
  struct Choice : BuiltInHeap {
    Choice() noexcept : BuiltInHeap{Heap::slab, "slab", 80} {}
  };
  return immortal<Choice>();
}

component::HeapChoice& range_heap() {
  struct Choice : BuiltInHeap {
    Choice() noexcept : BuiltInHeap{Heap::range, "range", 50} {}
  };
  return immortal<Choice>();
}

component::HeapChoice& bump_heap() {
  struct Choice : BuiltInHeap {
    Choice() noexcept : BuiltInHeap{Heap::bump, "bump", 10} {}
  };
  return immortal<Choice>();
}

Result<Heap> choose_heap(Heap asked, Memory memory, std::size_t size) {
  for (const component::HeapChoice* choice : component::all<component::HeapChoice>()) {
    if (asked == Heap::automatic ? choice->suits(memory, size) : choice->heap() == asked) {
      return choice->heap();
    }
  }
  return fail(Errc::invalid, "there is no heap of number ", static_cast<int>(asked));
}

}  // namespace pinyard::pool
