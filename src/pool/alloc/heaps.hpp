// The heaps are part of the pool's format. They are components only so that they are listed.
#pragma once

#include <pinyard/pool.hpp>

#include "component/component.hpp"

namespace pinyard::pool {

component::Component& heap_component(Heap heap);

// Never Heap::automatic.
Result<Heap> choose_heap(Heap asked, Memory memory, std::size_t size) noexcept;

// What a pool of host memory gets on top of its size, so that a few blocks that add up to that size
// fit in spite of rounding and partly used slabs. With the size it makes whole units of a slab.
std::size_t headroom_for(std::size_t size, Heap heap) noexcept;

}  // namespace pinyard::pool
