#include "plugin/plugins.hpp"

#include <algorithm>
#include <memory>

#include "base/log.hpp"
#include "base/text.hpp"
#include "component/registry.hpp"
#include "os/library.hpp"
#include "plugin/adapters.hpp"
#include "plugin/files.hpp"
#include "settings/process.hpp"
#include "settings/sources.hpp"

namespace pinyard::plugin {
namespace {

using namespace component;

constexpr std::uint32_t max_plugin_components = 16;

constinit std::atomic<const Plugins*> newest_plugins{nullptr};

Result<const pinyard_plugin*> open_plugin(const std::string& file) {
  PINYARD_TRY(check_whole(file));
  const auto library = os::Library::open(file.c_str());
  PINYARD_TRY(library);
  const pinyard_plugin* entry = nullptr;
  if (!library->bind(entry, "pinyard_plugin_entry")) {
    return fail(Errc::invalid, "it is no plug-in: it does not use PINYARD_PLUGIN()");
  }
  if (entry->interface_version != PINYARD_PLUGIN_INTERFACE) {
    return fail(Errc::unsupported, "it was built for version ", entry->interface_version,
                " of the plug-in interface, and pinyard " PINYARD_VERSION " has version ",
                PINYARD_PLUGIN_INTERFACE, "; rebuild it");
  }
  if (entry->components == nullptr || entry->component_count - 1 >= max_plugin_components) {
    return fail(Errc::invalid, "it must have 1 to ", max_plugin_components, " components");
  }
  return entry;
}

// All of a file's components, or none.
Result<void> add_plugin(const std::string& file, Plugins& into) {
  std::vector<Component*> taken = builtins();
  for (const auto& earlier : into.loaded) {
    if (earlier.file == file) return {};
    taken.push_back(earlier.component.get());
  }
  const auto entry = open_plugin(file);
  PINYARD_TRY(entry);

  std::vector<std::unique_ptr<Component>> fresh;
  for (const auto& given : std::span{(*entry)->components, (*entry)->component_count}) {
    auto adapted = adapt(given);
    PINYARD_TRY(adapted);
    const Component& added = **adapted;
    if (std::any_of(taken.begin(), taken.end(), [&](const Component* other) {
          return other->kind() == added.kind() && other->name() == added.name();
        })) {
      return fail(Errc::invalid, "there is a ", kind_name(added.kind()), " named ", added.name(),
                  " already");
    }
    taken.push_back(adapted->get());
    fresh.push_back(std::move(*adapted));
  }
  for (auto& component : fresh) into.loaded.push_back({std::move(component), file});
  return {};
}

void add_path(std::string_view path, Plugins& into) {
  const auto refuse = [&](std::string_view file, const Error& why) {
    into.refusals.push_back(concat("the plug-in \"", file, "\" is refused: ", why.message()));
  };
  for (const std::string_view entry : split_list(path, ":")) {
    const auto files = files_at(std::string{entry});
    if (!files) refuse(entry, files.error());
    for (const std::string& file : files.value_or(std::vector<std::string>{})) {
      if (const auto added = add_plugin(file, into); !added) refuse(file, added.error());
    }
  }
}

}  // namespace

std::string_view Plugins::file_of(const Component* component) const noexcept {
  for (const Loaded& each : loaded) {
    if (each.component.get() == component) return each.file;
  }
  return {};
}

// No lock is held while loading, since the caller may be a library's constructor, which holds the
// loader's. Threads that race open the same files, and the first list stands.
const Plugins& plugins() {
  settings::reading();  // here a shortage is thrown; in value() it would be fatal
  for (;;) {
    const Plugins* newest = newest_plugins.load();
    const settings::Value& path = settings::plugin_path.value();
    if (newest != nullptr && newest->path == &path) return *newest;

    auto fresh = std::make_unique<Plugins>(Plugins{.path = &path, .replaced = newest});
    if (newest != nullptr) fresh->loaded = newest->loaded;
    add_path(path.text, *fresh);
    if (!newest_plugins.compare_exchange_strong(newest, fresh.get())) continue;
    for (const std::string& refusal : fresh->refusals) log::write(log::Level::error, refusal);
    return *fresh.release();
  }
}

}  // namespace pinyard::plugin

std::vector<pinyard::component::Component*> pinyard::component::plugged_in() {
  std::vector<Component*> components;
  for (const auto& loaded : plugin::plugins().loaded) components.push_back(loaded.component.get());
  return components;
}
