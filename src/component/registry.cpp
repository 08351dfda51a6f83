#include "component/registry.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace pinyard::component {

std::vector<Component*> all_components() {
  std::vector<Component*> components = builtins();
  for (Component* plugged : plugged_in()) components.push_back(plugged);
  std::stable_sort(components.begin(), components.end(), [](const auto* a, const auto* b) {
    return std::pair{a->kind(), -a->priority()} < std::pair{b->kind(), -b->priority()};
  });
  return components;
}

Result<Component*> find_component(Kind kind, std::string_view name) {
  const std::string wanted = canonical_word(name);
  std::vector<std::string_view> known;
  for (Component* component : all_components()) {
    if (component->kind() != kind) continue;
    if (component->name() == wanted) return component;
    known.push_back(component->name());
  }
  if (known.empty()) return fail(Errc::unsupported, "this build has no ", kind_name(kind));
  return fail(Errc::invalid, "unknown ", kind_name(kind), " ", Quoted{name}, "; did you mean ",
              nearest_word(wanted, known), "? Choose from ", list_of(known));
}

}  // namespace pinyard::component
