// What pinyard knows of itself in this process. describe() writes it as JSON, and the pinyard
// command prints it. Every function here may throw std::bad_alloc.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <pinyard/result.hpp>

namespace pinyard::api {

// Each `fields` calls `visit(key, value)` for the members of a JSON object, in order.

struct ComponentDescription {
  std::string_view kind, name, version;
  int priority = 0;
  bool checkpoint_ready = false;
  bool open = false;
  std::optional<std::string> reason;  // why it is off
  std::optional<std::string> plugin;  // the file that it came from

  void fields(auto visit) const {
    visit("kind", kind);
    visit("name", name);
    visit("version", version);
    visit("priority", priority);
    visit("checkpoint_ready", checkpoint_ready);
    visit("open", open);
    visit("available", !reason);
    visit("reason", reason);
    visit("plugin", plugin);
  }
};

struct SettingDescription {
  std::string_view key, value, source;
  std::optional<std::string> origin;  // the variable, or the file and line
  std::string_view initial;
  std::string allowed, variable;
  std::string_view help;

  void fields(auto visit) const {
    visit("key", key);
    visit("value", value);
    visit("source", source);
    visit("origin", origin);
    visit("default", initial);
    visit("allowed", allowed);
    visit("variable", variable);
    visit("help", help);
  }
};

struct Description {
  std::string_view version;
  std::vector<ComponentDescription> components;
  std::vector<std::string> refused_plugins;
  std::vector<SettingDescription> settings;
  std::optional<std::string> settings_file;
  std::vector<std::string> errors, warnings;

  void fields(auto visit) const {
    visit("version", version);
    visit("components", components);
    visit("refused_plugins", refused_plugins);
    visit("settings", settings);
    visit("settings_file", settings_file);
    visit("errors", errors);
    visit("warnings", warnings);
  }
};

// Without the components' reasons, since asking for one may start a driver.
Description describe_without_queries();
Description describe_process();

// Success if the mechanism can run here; otherwise the reason.
Result<void> query_mechanism(std::string_view name);

// How shared pools come by huge pages here; otherwise why they do not.
Result<std::string> query_shared_huge_pages();

}  // namespace pinyard::api
