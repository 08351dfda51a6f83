#pragma once

#include "component/component.hpp"

namespace pinyard::component {

// A source of lost ranges. It is opened when a cache first meets memory that needs watching, and
// closed for a checkpoint. While open it reports through pinyard::pages_lost(). Only the built-in
// watchers decide what may be cached; any other adds to what they report.
class Watcher : public Component {
 public:
  static constexpr Kind component_kind = Kind::watcher;

 protected:
  constexpr explicit Watcher(const Description& description) noexcept
      : Component{component_kind, description} {}
};

}  // namespace pinyard::component
