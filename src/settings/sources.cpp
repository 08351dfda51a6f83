#include "settings/sources.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <memory>

#include "base/failure.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/mapping.hpp"
#include "os/scheduling.hpp"
#include "settings/cache.hpp"
#include "settings/cuda.hpp"
#include "settings/file_text.hpp"
#include "settings/pool.hpp"
#include "settings/process.hpp"
#include "settings/share.hpp"
#include "settings/watch.hpp"

namespace pinyard::settings {
namespace {

constexpr const char* file_variable = "PINYARD_CONFIG";
constexpr const char* default_file = "/etc/pinyard.conf";

using Values = std::map<Setting*, Value>;

constinit std::atomic<const Reading*> finished_reading{nullptr};

// "XPMEM.log-align" and "PINYARD_XPMEM_LOG_ALIGN" are both "xpmem_log_align".
std::string flat_key(std::string_view key) {
  std::string flat = canonical_word(key);
  std::replace(flat.begin(), flat.end(), '.', '_');
  return flat.starts_with("pinyard_") ? flat.substr(8) : flat;
}

Setting& nearest_setting(std::string_view key) {
  const std::vector<Setting*> settings = all();
  std::vector<std::string> keys;
  keys.reserve(settings.size());
  for (const Setting* setting : settings) keys.push_back(flat_key(setting->declaration().key));
  const std::vector<std::string_view> known{keys.begin(), keys.end()};
  const auto nearest = std::find(known.begin(), known.end(), nearest_word(flat_key(key), known));
  return *settings[nearest - known.begin()];
}

Setting* setting_named(std::string_view key) {
  const std::string flat = flat_key(key);
  for (Setting* setting : all()) {
    if (flat_key(setting->declaration().key) == flat) return setting;
  }
  return nullptr;
}

Value initial_value(const Setting& setting) {
  auto value = setting.parse(setting.declaration().initial);
  if (!value) die("bad default: ", value.error().message());
  return std::move(*value);
}

Value given_value(const Setting& setting, std::string_view text, Source source,
                  std::string origin) {
  auto parsed = setting.parse(text);
  Value value = parsed ? std::move(*parsed) : initial_value(setting);
  if (!parsed) value.problem = concat(origin, ": ", parsed.error().message());
  value.source = source;
  value.origin = std::move(origin);
  return value;
}

Result<void> read_text(std::string_view text, Source source, std::string_view name, Values& into) {
  const auto assignments = parse_assignments(text, name);
  PINYARD_TRY(assignments);
  for (const auto& [key, value, line, comment] : *assignments) {
    std::string origin = concat(name, ", line ", line);
    Setting* setting = setting_named(key);
    if (setting == nullptr) {
      return fail(Errc::invalid, origin, ": unknown setting ", Quoted{key}, "; did you mean ",
                  nearest_setting(key).declaration().key, "?");
    }
    if (!comment.empty() && (setting->type() == Type::text || setting->type() == Type::cores)) {
      return fail(Errc::invalid, origin, ": ", Quoted{comment}, " could be a comment or more of ",
                  setting->declaration().key,
                  R"(; put the value in quotes, or begin the comment with "# ")");
    }
    into[setting] = given_value(*setting, value, source, std::move(origin));
  }
  return {};
}

void read_file(Reading& reading, Values& into) {
  const char* named = std::getenv(file_variable);
  const std::string path = named != nullptr ? named : default_file;
  if (path.empty() || (named == nullptr && ::access(default_file, F_OK) != 0)) return;
  reading.file = path;
  const auto text = os::read_file(path, max_settings_size);
  const auto read = text ? read_text(*text, Source::file, path, into)
                         : with_context(text.error(), "the settings file");
  if (!read) reading.errors.emplace_back(read.error().message());
}

void read_environment(Reading& reading, Values& into) {
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view pair = *entry;
    const std::string_view name = pair.substr(0, pair.find('='));
    if (!name.starts_with("PINYARD_") || name == file_variable || name == pair) continue;
    const std::string_view text = trimmed(pair.substr(name.size() + 1));
    Setting* setting = setting_named(name);
    if (setting == nullptr) {
      // No error: build systems and module files set variables such as PINYARD_ROOT.
      reading.warnings.push_back(concat("unknown variable ", Quoted{name}, "; did you mean ",
                                        nearest_setting(name).variable(), "?"));
    } else if (!text.empty() || setting->type() == Type::text) {
      into[setting] = given_value(*setting, unquoted(text), Source::environment, concat(name));
    }
  }
}

// The rooms below this one cannot read settings.
void pass_down() noexcept {
  log::set_level(log_level.get());
  os::set_thread_cores(threads_cores.value().text);
  os::set_full_core_dumps(core_dump_full.get());
}

// Threads that race here read the same things, and the first of each result stands.
const Reading& first_reading() {
  auto fresh = std::make_unique<Reading>(read_sources());
  const Reading* earlier = nullptr;
  if (!finished_reading.compare_exchange_strong(earlier, fresh.get())) return *earlier;
  for (const std::string& warning : fresh->warnings) log::write(log::Level::warning, warning);
  return *fresh.release();
}

}  // namespace

std::vector<Setting*> all() {
  std::vector<Setting*> settings;
  for (const auto& area : {of_process, of_cache, of_watch, of_pool, of_share, of_cuda}) {
    settings.insert(settings.end(), area.begin(), area.end());
  }
  return settings;
}

Reading read_sources() {
  Reading found;
  Values values;
  // A setuid program must not obey its caller, least of all about plug-ins.
  if (::getauxval(AT_SECURE) == 0) {
    read_file(found, values);
    read_environment(found, values);
  }
  for (Setting* setting : all()) {
    const auto given = values.find(setting);
    setting->publish_first(given != values.end() ? given->second : initial_value(*setting));
  }
  pass_down();
  return found;
}

const Reading& reading() {
  const Reading* finished = finished_reading.load();
  return finished != nullptr ? *finished : first_reading();
}

const Value& Setting::load_value() const noexcept {
  try {
    reading();
  } catch (const std::bad_alloc&) {
    die("out of memory while reading the settings");
  }
  const Value* value = value_.load();
  if (value == nullptr) die(declaration_.key, " is missing from its area's list of settings");
  return *value;
}

std::vector<std::string> errors() {
  std::vector<std::string> found = reading().errors;
  for (const Setting* setting : all()) {
    if (!setting->value().problem.empty()) found.push_back(setting->value().problem);
  }
  return found;
}

Result<void> check() noexcept {
  return guarded([]() -> Result<void> {
    const std::vector<std::string> found = errors();
    if (found.empty()) return {};
    return fail(Errc::invalid, found.front());
  });
}

Result<void> apply(std::string_view text) {
  reading();
  Values values;
  PINYARD_TRY(read_text(text, Source::configure, "configure()", values));
  for (const auto& [setting, value] : values) {
    if (!value.problem.empty()) return fail(Errc::invalid, value.problem);
  }
  for (auto& [setting, value] : values) setting->publish(std::move(value));
  pass_down();
  return {};
}

}  // namespace pinyard::settings
