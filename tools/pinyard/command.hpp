// A subcommand is one file that defines a Command, and one line in main.cpp's list.
#pragma once

#include <CLI/App.hpp>

namespace pinyard::tool {

inline constexpr int exit_success = 0;
inline constexpr int exit_failure = 1;  // it ran, and something is wrong
inline constexpr int exit_usage = 2;

class Command {
 public:
  virtual ~Command() = default;

  // Adds the subcommand, and binds its options to members.
  virtual CLI::App* declare(CLI::App& program) = 0;
  // Returns the exit status. An exception, such as Result::value() throws, becomes one line on
  // standard error and exit_failure.
  virtual int run(bool json) = 0;
};

Command& info_command();
Command& doctor_command();
Command& stat_command();
Command& check_command();
Command& reclaim_command();
Command& mpirun_command();

}  // namespace pinyard::tool
