// Settings, as the text of configure() and as the file. Refused text changes nothing, the two ways
// agree, and every value is within its bounds. No setting is acted on, so no library is loaded.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "fuzz/target.hpp"
#include "os/descriptor.hpp"
#include "settings/file_text.hpp"
#include "settings/sources.hpp"

namespace pinyard::fuzz {
namespace {

class SettingsTarget final : public Target {
 public:
  SettingsTarget() {
    ::clearenv();
    settings::reading();
    ::setenv("PINYARD_CONFIG", concat("/proc/self/fd/", file_.get()).c_str(), 1);
    REQUIRE(start_with_file(""));
    defaults_ = values();
  }

  void run(Input& input) override {
    const std::string_view text = input.rest();
    const bool file_accepted = start_with_file(text);
    const std::vector<std::string> from_file = values();

    REQUIRE(start_with_file(""));
    const auto applied = settings::apply(text);
    REQUIRE(applied.has_value() == file_accepted);
    REQUIRE(applied ? text.size() <= settings::max_settings_size
                    : failed_as(applied, Errc::invalid));
    REQUIRE(values() == (applied ? from_file : defaults_));
  }

  std::size_t longest_input() const override { return settings::max_settings_size + 64; }

  std::vector<std::string> dictionary() const override {
    std::vector<std::string> words{"[cache]", "max_bytes", "export ",  "\xff\xfe",     "\xfe\xff",
                                   "\u201c",  "\u201d",    "\xc2\xa0", "\xef\xbb\xbf", "1.5 GiB",
                                   " #",      "\r\n",      "debug",    "yes"};
    for (const settings::Setting* setting : all_) {
      words.push_back(concat(setting->declaration().key, "="));
      words.push_back(concat(setting->variable(), "=", setting->declaration().initial, "\n"));
    }
    return words;
  }

 private:
  // As a new process would. The library keeps every value for ever, so they are freed here.
  bool start_with_file(std::string_view text) {
    for (settings::Setting* setting : all_) {
      for (const settings::Value* value = &setting->value(); value != nullptr;) {
        delete std::exchange(value, value->replaced);
      }
      const settings::Declaration declaration = setting->declaration();
      std::construct_at(setting, setting->type(), declaration);
    }
    os::resize_file(file_.get(), text.size()).value();
    REQUIRE(text.empty() || ::pwrite(file_.get(), text.data(), text.size(), 0) == std::ssize(text));
    return settings::read_sources().errors.empty() && std::ranges::all_of(all_, [](auto* setting) {
             return setting->value().problem.empty();
           });
  }

  std::vector<std::string> values() const {
    std::vector<std::string> texts;
    for (const settings::Setting* setting : all_) {
      const settings::Value& value = setting->value();
      texts.push_back(value.text);
      if (value.source == settings::Source::built_in) continue;
      REQUIRE(value.number >= setting->declaration().min);
      REQUIRE(value.number <= setting->declaration().max);
      REQUIRE(setting->parse(value.text).value().number == value.number);
    }
    return texts;
  }

  const std::vector<settings::Setting*> all_ = settings::all();
  const os::Descriptor file_{::memfd_create("settings", MFD_CLOEXEC)};
  std::vector<std::string> defaults_;
};

}  // namespace

std::unique_ptr<Target> settings_target() { return std::make_unique<SettingsTarget>(); }

}  // namespace pinyard::fuzz
