#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "command.hpp"
#include "output.hpp"

namespace pinyard::tool {
namespace {

constexpr const char* heap_library = "libpinyard-heap.so";

// As a shell's.
constexpr int exit_cannot_run = 126;
constexpr int exit_not_found = 127;

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void prepend(const char* name, const std::string& entry) {
  const std::string_view rest = variable(name);
  if (rest == entry || rest.starts_with(entry + ":")) return;
  ::setenv(name, (rest.empty() ? entry : concat(entry, ":", rest)).c_str(), 1);
}

// From beside this program, as installed or as built, and in front of an allocator such as
// jemalloc.
Result<void> preload_heap() {
  std::error_code error;
  const auto own = std::filesystem::read_symlink("/proc/self/exe", error).parent_path();
  if (error) return system_failure(error.value(), "cannot read /proc/self/exe");
  for (const char* libraries : {PINYARD_BIN_TO_LIB, "../lib"}) {
    const auto folder = (own / libraries / "pinyard").lexically_normal();
    if (!exists(folder / heap_library, error)) continue;
    if (folder.native().find_first_of(":;$") != std::string::npos) {
      return fail(Errc::unsupported, "the loader cannot preload from ", Quoted{folder.native()},
                  "; install pinyard in a folder with no colon, semicolon or dollar sign");
    }
    // A space ends an entry of LD_PRELOAD, but not one of the search path.
    const bool has_space = folder.native().find(' ') != std::string::npos;
    if (has_space) prepend("LD_LIBRARY_PATH", folder);
    prepend("LD_PRELOAD", has_space ? heap_library : folder / heap_library);
    return {};
  }
  return fail(Errc::unsupported, "this pinyard was built or installed without ", heap_library);
}

// Only for the help: main() hands a real call to run_with_heap().
class Run final : public Command {
  CLI::App* declare(CLI::App& program) override {
    CLI::App* run = program.add_subcommand(
        "run", "Run a program with the shared heap, as in: mpirun -n 4 pinyard run ./solver");
    run->prefix_command()->add_option("PROGRAM", "It gets every later argument")->required();
    return run;
  }

  int run(bool /*json*/) override {
    complain("run takes no options; write: pinyard run PROGRAM [ARGUMENT...]");
    return exit_usage;
  }
};

}  // namespace

Command& run_command() {
  static Run command;
  return command;
}

std::optional<int> run_with_heap(char** arguments) {
  if (*arguments == nullptr || std::string_view{*arguments++} != "run") return std::nullopt;
  const bool marked = *arguments != nullptr && std::string_view{*arguments} == "--";
  if (marked) ++arguments;
  if (*arguments == nullptr || (!marked && **arguments == '-')) return std::nullopt;

  if (const Result<void> preloaded = preload_heap(); !preloaded) {
    complain(concat("using the ordinary heap: ", preloaded.error().message()));
  }
  ::execvp(*arguments, arguments);
  const int number = errno;
  complain(system_failure(number, "cannot run ", Quoted{*arguments}).message());
  return number == ENOENT ? exit_not_found : exit_cannot_run;
}

}  // namespace pinyard::tool
