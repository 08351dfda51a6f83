#include "api/description.hpp"
#include "command.hpp"
#include "output.hpp"

namespace pinyard::tool {
namespace {

template <class Value>
Json json_of(const Value& value) {
  if constexpr (std::is_same_v<Value, std::optional<std::string>>) {
    return value ? Json(*value) : Json();
  } else if constexpr (std::is_constructible_v<Json, Value>) {
    return value;
  } else if constexpr (std::ranges::range<Value>) {
    Json array = Json::array();
    for (const auto& item : value) array.push_back(json_of(item));
    return array;
  } else {
    Json object;
    value.fields([&](const char* key, const auto& field) { object[key] = json_of(field); });
    return object;
  }
}

void print_components(const api::Description& description) {
  std::vector<Row> rows = {{"KIND", "NAME", "VERSION", "PRIORITY", "CHECKPOINT", "STATE"}};
  for (const api::ComponentDescription& each : description.components) {
    std::string state = each.reason ? "off: " + *each.reason : "available";
    if (each.plugin) state += "; from " + *each.plugin;
    rows.push_back({std::string{each.kind}, std::string{each.name}, std::string{each.version},
                    std::to_string(each.priority), each.checkpoint_ready ? "ready" : "not ready",
                    state});
  }
  print_line("Components");
  print_table(rows);
}

void print_settings(const api::Description& description) {
  std::vector<Row> rows = {{"KEY", "VALUE", "SOURCE"}};
  for (const api::SettingDescription& each : description.settings) {
    rows.push_back({std::string{each.key}, std::string{each.value.empty() ? R"("")" : each.value},
                    each.origin.value_or(std::string{each.source})});
  }
  print_line("Settings");
  print_table(rows);
}

class Info final : public Command {
  CLI::App* declare(CLI::App& program) override {
    return program.add_subcommand("info",
                                  "List the components, and the settings with their sources");
  }

  int run(bool json) override {
    const api::Description description = api::describe_process();
    if (json) {
      print_json(json_of(description));
    } else {
      print_line(fmt::format("pinyard {}", description.version));
      print_line();
      print_components(description);
      print_line();
      print_settings(description);
    }
    for (const auto* problems :
         {&description.warnings, &description.errors, &description.refused_plugins}) {
      for (const std::string& problem : *problems) complain(problem);
    }
    const bool sound = description.errors.empty() && description.refused_plugins.empty();
    return sound ? exit_success : exit_failure;
  }
};

}  // namespace

Command& info_command() {
  static Info command;
  return command;
}

}  // namespace pinyard::tool
