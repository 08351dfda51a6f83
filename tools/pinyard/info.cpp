#include <pinyard/process.hpp>

#include "command.hpp"
#include "output.hpp"

namespace pinyard::tool {
namespace {

std::string text_or(const Json& value, const std::string& fallback) {
  return value.is_string() ? value.get<std::string>() : fallback;
}

void print_components(const Json& components) {
  std::vector<Row> rows = {{"KIND", "NAME", "VERSION", "PRIORITY", "CHECKPOINT", "STATE"}};
  for (const Json& each : components) {
    std::string state = each["available"] ? "available" : "off: " + text_or(each["reason"], "");
    if (each["plugin"].is_string()) state += "; from " + text_or(each["plugin"], "");
    rows.push_back({each["kind"], each["name"], each["version"], each["priority"].dump(),
                    each["checkpoint_ready"] ? "ready" : "not ready", state});
  }
  print_line("Components");
  print_table(rows);
}

void print_settings(const Json& settings) {
  std::vector<Row> rows = {{"KEY", "VALUE", "SOURCE"}};
  for (const Json& each : settings) {
    const std::string value = each["value"];
    rows.push_back(
        {each["key"], value.empty() ? "\"\"" : value, text_or(each["origin"], each["source"])});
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
    const Json description = Json::parse(describe());
    if (json) {
      print_json(description);
    } else {
      print_line(fmt::format("pinyard {}", version()));
      print_line();
      print_components(description["components"]);
      print_line();
      print_settings(description["settings"]);
    }
    for (const char* kind : {"warnings", "errors", "refused_plugins"}) {
      for (const Json& problem : description[kind]) complain(problem.get<std::string>());
    }
    const bool sound = description["errors"].empty() && description["refused_plugins"].empty();
    return sound ? exit_success : exit_failure;
  }
};

}  // namespace

Command& info_command() {
  static Info command;
  return command;
}

}  // namespace pinyard::tool
