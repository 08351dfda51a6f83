// The built-in heaps.
#pragma once

#include "component/heap.hpp"

namespace pinyard::pool {

component::HeapChoice& slab_heap();
component::HeapChoice& range_heap();
component::HeapChoice& bump_heap();

// Never Heap::automatic.
Result<Heap> choose_heap(Heap asked, Memory memory, std::size_t size);

}  // namespace pinyard::pool
