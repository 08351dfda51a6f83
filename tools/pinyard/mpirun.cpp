#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "command.hpp"
#include "os/descriptor.hpp"

namespace pinyard::tool {
namespace {

using Words = std::vector<std::string>;

constexpr std::size_t longest_answer = 1 << 20;
constexpr const char* component_path_variable = "OMPI_MCA_mca_base_component_path";
// The same parameter, by a name that beats the other. The launcher of Open MPI 5 copies the short
// one to PMIx, which then loses its own components, and it overwrites it in the ranks.
constexpr const char* long_component_path_variable = "OMPI_MCA_opal_mca_base_component_path";

std::vector<char*> as_argv(Words& words) {
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  return argv;
}

// What a program writes to standard output.
Result<std::string> answer_of(Words command) {
  const os::Descriptor output{::memfd_create("answer", MFD_CLOEXEC)};
  if (!output) return system_failure(errno, "memfd_create");
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output.get(), STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  pid_t pid = 0;
  const int error =
      ::posix_spawn(&pid, command[0].c_str(), &files, nullptr, as_argv(command).data(), environ);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0) return system_failure(error, "cannot run ", Quoted{command[0]});
  ::waitpid(pid, nullptr, 0);
  return os::read_file(concat("/proc/self/fd/", output.get()), longest_answer);
}

// The rest of the line on which `marker` first stands.
std::string_view after_marker(std::string_view text, std::string_view marker) {
  const std::size_t at = text.find(marker);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + marker.size());
  return trimmed(text.substr(0, text.find('\n')));
}

Result<std::filesystem::path> find_mpirun() {
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder : split_list(folders != nullptr ? folders : "/usr/bin", ":")) {
    const std::filesystem::path path = std::filesystem::path{folder} / "mpirun";
    if (::access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path)) return path;
  }
  return fail(Errc::unsupported, "there is no mpirun in PATH; install Open MPI (openmpi-bin)");
}

using PluginSets = std::map<std::string, std::filesystem::path>;  // by Open MPI's release

// Beside this program, wherever the installation has been moved: as installed, or as built. The
// folder "openmpi" may hold the remains of another release, so "openmpi-RELEASE" is preferred.
Result<PluginSets> find_plugin_sets() {
  const auto own = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  for (const char* libraries : {PINYARD_BIN_TO_LIB, "../lib"}) {
    PluginSets sets;
    std::error_code absent;
    const auto parent = (own / libraries / "pinyard").lexically_normal();
    for (const std::filesystem::path& folder :
         std::filesystem::directory_iterator{parent, absent}) {
      const auto stamp = os::read_file((folder / "built-for").native(), longest_answer);
      if (!stamp || !exists(folder / "mca_mpool_pinyard.so")) continue;
      std::filesystem::path& chosen = sets[std::string{trimmed(*stamp)}];
      if (chosen.empty() || folder.filename() != "openmpi") chosen = folder;
    }
    if (sets.empty()) continue;
    if (parent.native().find(':') == std::string::npos) return sets;
    return fail(Errc::unsupported, "Open MPI cannot load from a folder with a colon in its name: ",
                Quoted{parent.native()});
  }
  return fail(Errc::unsupported,
              "this pinyard has no Open MPI plug-ins; install the development headers of Open MPI "
              "4.1 or 5 (libopenmpi-dev), and build it again");
}

Result<PluginSets::value_type> choose_plugins(const std::filesystem::path& mpirun,
                                              const PluginSets& sets) {
  const Result<std::string> answer = answer_of({mpirun, "--version"});
  PINYARD_TRY(answer);
  const std::string found{after_marker(*answer, "(Open MPI)")};
  if (const auto set = sets.find(found); set != sets.end()) return *set;

  std::string wanted;
  for (const auto& [release, folder] : sets)
    wanted += concat(wanted.empty() ? "" : " or ", release);
  if (found.empty()) {
    return fail(Errc::unsupported, Quoted{mpirun.native()},
                " is not Open MPI's mpirun; put that of Open MPI ", wanted, " first in PATH");
  }
  return fail(Errc::unsupported, "the plug-ins were built for Open MPI ", wanted, ", but ",
              mpirun.native(), " is ", Quoted{found}, "; put the mpirun of ", wanted,
              " first in PATH, or build and install pinyard against this one too");
}

// The user or the site may have set it, in the environment or in a file.
std::string present_component_path(const std::filesystem::path& mpirun) {
  for (const char* variable : {long_component_path_variable, component_path_variable}) {
    if (const char* set = std::getenv(variable)) return set;
  }
  const std::string answer = answer_of({mpirun.parent_path() / "ompi_info", "--param", "mca",
                                        "base", "--level", "9", "--parsable"})
                                 .value_or("");
  const std::string_view path = unquoted(after_marker(answer, ":mca_base_component_path:value:"));
  return std::string{path.empty() ? "SYSTEM_DEFAULT:USER_DEFAULT" : path};
}

// The last component path on the command line, which beats the environment; or null.
std::string* given_component_path(Words& words) {
  std::string* path = nullptr;
  constexpr std::array options{"--mca", "-mca", "--gmca", "-gmca", "--omca", "--gomca"};
  for (std::size_t i = 0; i + 2 < words.size(); ++i) {
    const bool sets = std::ranges::count(options, words[i]) != 0;
    const std::string& key = words[i + 1];
    if (sets && (key == "mca_base_component_path" || key == "mca_component_path")) {
      path = &words[i + 2];
    }
  }
  return path;
}

// Returns only on failure. mpirun hands every OMPI_MCA_ variable to the ranks, on any machine.
Result<void> become_mpirun(Words words) {
  const Result<PluginSets> sets = find_plugin_sets();
  PINYARD_TRY(sets);
  const Result<std::filesystem::path> mpirun = find_mpirun();
  PINYARD_TRY(mpirun);
  const auto plugins = choose_plugins(*mpirun, *sets);
  PINYARD_TRY(plugins);

  const auto& [release, folder] = *plugins;
  const std::string prefix = folder.native() + ":";
  std::string* const given = given_component_path(words);
  if (release.starts_with("4.") && std::getenv(long_component_path_variable) == nullptr) {
    ::setenv(component_path_variable, (prefix + present_component_path(*mpirun)).c_str(), 1);
    if (given != nullptr) given->insert(0, prefix);
  } else {
    const std::string path = prefix + (given != nullptr ? *given : present_component_path(*mpirun));
    ::setenv(long_component_path_variable, path.c_str(), 1);
  }
  words.insert(words.begin(), "mpirun");  // a full path here would act as --prefix
  ::execv(mpirun->c_str(), as_argv(words).data());
  return system_failure(errno, "cannot run ", Quoted{mpirun->native()});
}

class Mpirun final : public Command {
  CLI::App* declare(CLI::App& program) override {
    mpirun_ = program.add_subcommand(
        "mpirun", "Run Open MPI's mpirun with pinyard's plug-ins; every argument is passed on");
    mpirun_->prefix_command()->set_help_flag();
    // Without an operand that is still wanted, "--" would end the subcommand.
    mpirun_->validate_positionals()->add_option("ARGUMENT")->check([](const std::string&) {
      return "it is for mpirun";
    });
    return mpirun_;
  }

  int run(bool /*json*/) override {
    become_mpirun(mpirun_->remaining()).value();
    return exit_failure;
  }

  CLI::App* mpirun_ = nullptr;
};

}  // namespace

Command& mpirun_command() {
  static Mpirun command;
  return command;
}

}  // namespace pinyard::tool
