// The heaps are part of the pool's format. They are components only so that they are listed.
#pragma once

#include <pinyard/pool.hpp>

#include "component/component.hpp"

namespace pinyard::pool {

component::Component& heap_component(Heap heap);

// Never Heap::automatic.
Result<Heap> choose_heap(Heap asked, Memory memory, std::size_t size) noexcept;

}  // namespace pinyard::pool
