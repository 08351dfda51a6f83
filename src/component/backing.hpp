#pragma once

#include <pinyard/pool.hpp>

#include "component/component.hpp"
#include "os/descriptor.hpp"

namespace pinyard::component {

// Where a pool's bytes come from. The pool maps them, binds them to a node and reserves them.
class Backing : public Component {
 public:
  static constexpr Kind component_kind = Kind::backing;

  // Among the backings that serve the options, the one of the highest priority is used.
  virtual bool serves(const PoolOptions& options) const = 0;

  // A file of `size` zeroes, a whole number of pages; or no descriptor, for private memory.
  virtual Result<os::Descriptor> make_file(const PoolOptions& options, std::size_t size) = 0;

 protected:
  explicit constexpr Backing(const Description& description) noexcept
      : Component{component_kind, description} {}
};

}  // namespace pinyard::component
