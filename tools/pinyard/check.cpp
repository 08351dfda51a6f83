#include "command.hpp"
#include "output.hpp"
#include "pool/inspect.hpp"

namespace pinyard::tool {
namespace {

class Check final : public Command {
  CLI::App* declare(CLI::App& program) override {
    CLI::App* check =
        program.add_subcommand("check", "Verify a pool's bookkeeping, without changing it");
    check->add_option("PATH", path_, "A pool's file, or a path that `stat PID` shows")->required();
    return check;
  }

  int run(bool json) override {
    pool::check_file(path_).value();
    json ? print_json({{"path", path_}, {"sound", true}}) : print_line(path_ + ": sound");
    return exit_success;
  }

  std::string path_;
};

}  // namespace

Command& check_command() {
  static Check command;
  return command;
}

}  // namespace pinyard::tool
