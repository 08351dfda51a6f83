#include <pinyard/pool.hpp>

#include "command.hpp"
#include "output.hpp"

namespace pinyard::tool {
namespace {

class Reclaim final : public Command {
  CLI::App* declare(CLI::App& program) override {
    CLI::App* reclaim = program.add_subcommand("reclaim", "Free what a pool's dead members held");
    reclaim->add_option("PATH", path_, "A pool's file, or a path that `stat PID` shows")
        ->required();
    reclaim->add_flag("--tickets", options_.tickets,
                      "Also void the tickets that they gave and nobody took");
    return reclaim;
  }

  int run(bool json) override {
    Pool pool = Pool::open(path_, {.any_owner = true}).value();  // It puts no data there.
    const std::size_t freed = pool.reclaim(options_).value();
    const PoolStats stats = pool.stats();
    if (json) {
      print_json({{"path", path_},
                  {"reclaimed", freed},
                  {"used", stats.used},
                  {"in_transit", stats.in_transit}});
    } else {
      print_line(fmt::format("{}: reclaimed {}; {} still in use, {} of it in transit", path_,
                             size_text(freed), size_text(stats.used), size_text(stats.in_transit)));
    }
    return exit_success;
  }

  std::string path_;
  ReclaimOptions options_;
};

}  // namespace

Command& reclaim_command() {
  static Reclaim command;
  return command;
}

}  // namespace pinyard::tool
