#include <pinyard/process.hpp>

#include "base/utf8.hpp"
#include "component/registry.hpp"
#include "os/standard_fds.hpp"
#include "plugin/plugins.hpp"
#include "settings/sources.hpp"

namespace pinyard::api {
namespace {

using Json = std::string;

// Controls are escaped, and bytes that are not UTF-8 are replaced.
Json json_string(std::string_view text) {
  Json json = "\"";
  while (!text.empty()) {
    const std::string_view rest = text;
    const char32_t code = take_utf8(text).value_or(0xfffd);
    if (code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0xfffd) {
      json += "\\u" + concat(Hex{0x10000 + code}).substr(3);
    } else {
      if (code == '"' || code == '\\') json += '\\';
      json += rest.substr(0, rest.size() - text.size());
    }
  }
  return json + '"';
}

Json json_optional(std::string_view text) { return text.empty() ? "null" : json_string(text); }
Json json_flag(bool flag) { return flag ? "true" : "false"; }

Json json_object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json json;
  for (const auto& [key, value] : members) {
    json += concat(json.empty() ? "" : ",", json_string(key), ":", value);
  }
  return "{" + json + "}";
}

template <class Items, class Convert>
Json json_array(const Items& items, Convert convert) {
  Json json;
  for (const auto& item : items) json += concat(json.empty() ? "" : ",", convert(item));
  return "[" + json + "]";
}

Json describe_component(component::Component* component) {
  const Result<void> runs = component->query();
  return json_object({
      {"kind", json_string(kind_name(component->kind()))},
      {"name", json_string(component->name())},
      {"version", json_string(component->version())},
      {"priority", concat(component->priority())},
      {"checkpoint_ready", json_flag(component->checkpoint_ready())},
      {"open", json_flag(component->is_open())},
      {"available", json_flag(runs.has_value())},
      {"reason", runs ? "null" : json_string(runs.error().message())},
      {"plugin", json_optional(plugin::plugins().file_of(component))},
  });
}

Json describe_setting(const settings::Setting* setting) {
  constexpr std::string_view sources[] = {"default", "file", "environment", "configure"};
  const settings::Value& value = setting->value();
  return json_object({
      {"key", json_string(setting->declaration().key)},
      {"value", json_string(value.text)},
      {"source", json_string(sources[static_cast<int>(value.source)])},
      {"origin", json_optional(value.origin)},
      {"default", json_string(setting->declaration().initial)},
      {"allowed", json_string(setting->allowed())},
      {"variable", json_string(setting->variable())},
      {"help", json_string(setting->declaration().help)},
  });
}

}  // namespace
}  // namespace pinyard::api

std::string pinyard::describe() try {
  using namespace api;
  const CancelDeferred deferred;
  const os::StandardFdsReserved reserved;  // a query may open a device
  return json_object({
      {"version", json_string(version())},
      {"components", json_array(component::all_components(), describe_component)},
      {"refused_plugins", json_array(plugin::plugins().refusals, json_string)},
      {"settings", json_array(settings::all(), describe_setting)},
      {"settings_file", json_optional(settings::reading().file)},
      {"errors", json_array(settings::errors(), json_string)},
      {"warnings", json_array(settings::reading().warnings, json_string)},
  });
} catch (const std::bad_alloc&) {
  return {};
}
