#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

// A Google Benchmark program. In its command, "{bin}" is the folder of the built programs.
struct Contender {
  std::string name;
  std::vector<std::string> command;
};

struct Sample {
  double nanoseconds = 0;
  std::map<std::string, double> counters;
};

// The program was not built, or it has no such benchmark.
struct Absent : std::runtime_error {
  using runtime_error::runtime_error;
};

// Runs one benchmark in a process of its own, under a time-out. Throws if that fails.
Sample measure(const Contender& contender, const std::string& benchmark, double seconds);

}  // namespace bench
