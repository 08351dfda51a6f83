// Runs a scenario once for each call that can fail in it, each time in a new process.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "faults/fault.hpp"

namespace pinyard::test {

// Makes objects by exposed() calls, checks that they work, and ends them. It may make a file at
// `path`, which it removes. Failure throws.
using Scenario = void (*)(const std::string& path);

// Unless they are `unread`, the settings are read beforehand: that is the same in every scenario,
// and takes more allocations than most of them.
enum class Settings { read, unread };

// A trial runs the scenario with the fault and again without. It must not crash or hang, nor leave
// more heap, address space, descriptors, threads, locked pages or files than a trial without one.
testing::AssertionResult survives_each(Failing kind, Scenario scenario, Settings settings,
                                       std::size_t most_calls = SIZE_MAX);

}  // namespace pinyard::test
