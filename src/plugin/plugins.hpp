// Third-party components, from the setting plugin_path.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "component/component.hpp"
#include "settings/setting.hpp"

namespace pinyard::plugin {

// Never changed or freed once it is published.
struct Plugins {
  struct Loaded {
    std::shared_ptr<component::Component> component;
    std::string file;
  };

  std::vector<Loaded> loaded;         // from this plugin_path and every earlier one
  std::vector<std::string> refusals;  // a message for each file of this one that was not loaded
  const settings::Value* path = nullptr;
  const Plugins* replaced = nullptr;

  std::string_view file_of(
      const component::Component* component) const noexcept;  // empty if built in
};

// Loads what plugin_path names, whenever that has changed. May throw std::bad_alloc.
const Plugins& plugins();

}  // namespace pinyard::plugin
