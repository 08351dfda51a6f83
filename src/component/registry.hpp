// Finding components. Every function here may throw std::bad_alloc.
#pragma once

#include <string_view>
#include <vector>

#include "component/component.hpp"

namespace pinyard::component {

// The one list of built-in components, in api/builtins.cpp.
std::vector<Component*> builtins();
// Those that the setting plugin_path has loaded, in plugin/plugins.cpp.
std::vector<Component*> plugged_in();

// Built in and plugged in, by kind and then highest priority first.
std::vector<Component*> all_components();

// In any letter case. invalid: the message names the nearest and all the known ones.
Result<Component*> find_component(Kind kind, std::string_view name);

// Those of T's kind, highest priority first.
template <class T>
std::vector<T*> all() {
  std::vector<T*> found;
  for (Component* component : all_components()) {
    if (component->kind() == T::component_kind) found.push_back(static_cast<T*>(component));
  }
  return found;
}

template <class T>
Result<T*> find(std::string_view name) {
  auto found = find_component(T::component_kind, name);
  PINYARD_TRY(found);
  return static_cast<T*>(*found);
}

}  // namespace pinyard::component
