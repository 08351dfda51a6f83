#pragma once

#include <cstddef>

#include <pinyard/pool.hpp>

#include "component/component.hpp"

namespace pinyard::component {

// A way of placing blocks in a pool. Every member of a pool must know its heap, so the heaps are
// part of the pool's format, and all are built in.
class HeapChoice : public Component {
 public:
  static constexpr Kind component_kind = Kind::heap;

  virtual Heap heap() const noexcept = 0;

  // Heap::automatic is the one of the highest priority that suits the pool.
  virtual bool suits(Memory memory, std::size_t size) const noexcept = 0;

 protected:
  explicit constexpr HeapChoice(const Description& description) noexcept
      : Component{component_kind, description} {}
};

}  // namespace pinyard::component
