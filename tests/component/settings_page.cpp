// Keeps the table that ends docs/settings.md equal to the declarations.
#include <cstdio>

#include "base/format.hpp"
#include "settings/sources.hpp"
#include "support/files.hpp"

using namespace pinyard;

static constexpr std::string_view heading = "| Key | Default | Values | Meaning |\n";

static std::string table() {
  std::string text = concat(heading, "|---|---|---|---|\n");
  for (const settings::Setting* setting : settings::all()) {
    const settings::Declaration& declared = setting->declaration();
    const std::string initial = declared.initial.empty() ? "" : concat("`", declared.initial, "`");
    text += concat("| `", declared.key, "` | ", initial, " | ", setting->allowed(), " | ",
                   declared.help, " |\n");
  }
  return text;
}

int main(int argc, char** argv) {
  if (argc != 3) return std::fputs("usage: settings_page check|write PAGE\n", stderr), 2;
  const std::string page = test::contents_of(argv[2]);
  const std::string wanted = page.substr(0, page.find(heading)) + table();
  if (page == wanted) return 0;
  if (argv[1] == std::string_view{"write"}) return test::write_file(argv[2], wanted), 0;
  std::fprintf(stderr, "%s is out of date; build the target update_settings_page\n", argv[2]);
  return 1;
}
