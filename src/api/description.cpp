#include "api/description.hpp"

#include <pinyard/process.hpp>

#include "component/mechanism.hpp"
#include "component/registry.hpp"
#include "os/pages.hpp"
#include "os/standard_fds.hpp"
#include "plugin/plugins.hpp"
#include "pool/backing/huge_pages.hpp"
#include "pool/backing/storage.hpp"
#include "settings/share.hpp"
#include "settings/sources.hpp"
#include "share/owner/mechanism_list.hpp"

namespace pinyard::api {
namespace {

std::optional<std::string> unless_empty(std::string_view text) {
  return text.empty() ? std::nullopt : std::optional{std::string{text}};
}

ComponentDescription describe_component(component::Component& component, bool query) {
  const Result<void> runs = query ? component.query() : Result<void>{};
  return {.kind = kind_name(component.kind()),
          .name = component.name(),
          .version = component.version(),
          .priority = component.priority(),
          .checkpoint_ready = component.checkpoint_ready(),
          .open = component.is_open(),
          .reason = runs ? std::nullopt : std::optional{std::string{runs.error().message()}},
          .plugin = unless_empty(plugin::plugins().file_of(&component))};
}

SettingDescription describe_setting(const settings::Setting& setting) {
  constexpr std::string_view sources[] = {"default", "file", "environment", "configure"};
  const settings::Value& value = setting.value();
  return {.key = setting.declaration().key,
          .value = value.text,
          .source = sources[static_cast<int>(value.source)],
          .origin = unless_empty(value.origin),
          .initial = setting.declaration().initial,
          .allowed = setting.allowed(),
          .variable = setting.variable(),
          .help = setting.declaration().help};
}

Description describe_all(bool query) {
  Description all{.version = version(),
                  .refused_plugins = plugin::plugins().refusals,
                  .settings_file = unless_empty(settings::reading().file),
                  .errors = settings::errors(),
                  .warnings = settings::reading().warnings};
  for (component::Component* component : component::all_components()) {
    all.components.push_back(describe_component(*component, query));
  }
  for (const settings::Setting* setting : settings::all()) {
    all.settings.push_back(describe_setting(*setting));
  }
  // Plug-ins add mechanisms, so this setting cannot be checked when it is read.
  const settings::Value& mechanisms = settings::share_mechanisms.value();
  if (const auto known = share::check_mechanism_list(mechanisms.text); !known) {
    all.errors.push_back(concat(mechanisms.origin, ": ", known.error().message()));
  }
  return all;
}

}  // namespace

Description describe_without_queries() { return describe_all(false); }

Description describe_process() {
  const os::StandardFdsReserved reserved;  // a query may open a device
  return describe_all(true);
}

Result<void> query_mechanism(std::string_view name) {
  const auto mechanism = component::find<component::Mechanism>(name);
  PINYARD_TRY(mechanism);
  return (*mechanism)->query();
}

Result<std::string> query_shared_huge_pages() {
  const std::string choice = pool::shmem_enabled();
  const std::string setting =
      choice.empty() ? "shmem_enabled cannot be read" : "shmem_enabled is " + choice;
  if (pool::shared_faults_get_huge_pages()) {
    return setting + "; shared pools get huge pages as they are touched";
  }
  auto storage = pool::reserve_storage({.shared = true}, os::huge_page_size());
  PINYARD_TRY(storage);
  if (!storage->prefer_huge(0, os::huge_page_size())) {
    return fail(Errc::unsupported, setting, ", and MADV_COLLAPSE is refused");
  }
  return setting + "; large blocks get huge pages as they are allocated";
}

}  // namespace pinyard::api
