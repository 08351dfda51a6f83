// MPI jobs that stay on loopback and shared memory.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/child.hpp"

namespace pinyard::test {

using Words = std::vector<std::string>;

enum class Transport {
  shared_memory,
  loopback,  // btl/ofi over sockets, which registers its buffers as it would with an adapter
};

// The path of a program of this build.
std::string built(std::string_view name);

// Runs a launcher, in a folder of its own, with the plug-ins' counters on.
Finished run_job(Transport transport, const Words& command);

// `pinyard mpirun -n 2 ARGUMENTS...`
Finished run_pair(Transport transport, Words arguments);

testing::AssertionResult ended_well(const Finished& job);

// The sum of NAME=N over the lines that contain `line`, such as "pinyard rcache".
std::uint64_t counted(const Finished& job, std::string_view line, std::string_view name);

std::size_t occurrences(std::string_view text, std::string_view words);

}  // namespace pinyard::test
