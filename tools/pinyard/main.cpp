#include <cstdio>
#include <map>

#include <CLI/CLI.hpp>
#include <pinyard/process.hpp>

#include "base/text.hpp"
#include "command.hpp"
#include "os/standard_fds.hpp"
#include "output.hpp"

namespace pinyard::tool {
namespace {

std::vector<Command*> commands() {
  return {
      &info_command(),     //
      &doctor_command(),   //
      &stat_command(),     //
      &check_command(),    //
      &reclaim_command(),  //
      &mpirun_command(),   //
  };
}

std::string usage_problem(CLI::App& program, const CLI::ParseError& error) {
  const std::vector<std::string> unknown = program.remaining();
  if (unknown.empty() || !program.get_subcommands().empty()) return error.what();
  if (unknown[0].starts_with('-')) return fmt::format("unknown option {}", unknown[0]);
  std::vector<std::string_view> names;
  for (const CLI::App* each : program.get_subcommands({})) names.push_back(each->get_name());
  return fmt::format("unknown subcommand \"{}\"; did you mean {}?", unknown[0],
                     nearest_word(unknown[0], names));
}

int run_program(int argc, char** argv, bool& json) {
  CLI::App program{"Shows what pinyard can do on this machine, and looks after its pools.",
                   "pinyard"};
  program.set_version_flag("--version", fmt::format("pinyard {}", version()));
  program.add_flag("--json", json, "Print JSON");
  program.require_subcommand(0, 1);
  program.footer("Exit status: 0 if all is well, 1 if not, 2 for a mistake in the arguments.");

  std::map<const CLI::App*, Command*> declared;
  for (Command* command : commands()) {
    CLI::App* subcommand = command->declare(program);
    if (!subcommand->get_prefix_command()) subcommand->add_flag("--json", json, "Print JSON");
    declared[subcommand] = command;
  }

  try {
    program.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return program.exit(request);
  } catch (const CLI::ParseError& error) {
    complain(usage_problem(program, error));
    std::fputs("Try `pinyard --help`.\n", stderr);
    return exit_usage;
  }
  if (program.get_subcommands().empty()) {
    std::fputs(program.help().c_str(), stderr);
    return exit_usage;
  }
  const int status = declared.at(program.get_subcommands().front())->run(json);
  flush_output();
  return status;
}

}  // namespace
}  // namespace pinyard::tool

int main(int argc, char** argv) {
  using namespace pinyard::tool;
  const pinyard::os::StandardFdsReserved reserved;
  bool json = false;
  try {
    return run_program(argc, argv, json);
  } catch (const std::exception& error) {
    const auto* failure = dynamic_cast<const pinyard::BadResultAccess*>(&error);
    const auto code = failure != nullptr ? failure->error().code() : pinyard::Errc::system;
    complain(error.what());
    if (json) print_json({{"error", {{"code", to_string(code)}, {"message", error.what()}}}});
    return exit_failure;
  }
}
