#pragma once

#include <memory>

#include <pinyard/unstable/plugin.h>

#include "component/component.hpp"

namespace pinyard::plugin {

// A plug-in's table as a component of its kind; invalid if anything in it is missing.
Result<std::unique_ptr<component::Component>> adapt(const pinyard_component& given);

}  // namespace pinyard::plugin
