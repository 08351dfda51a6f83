// Runs a child up to an exact instruction, with ptrace.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

namespace pinyard::test {

// For a test to skip with; null if children can be traced here.
const char* why_no_tracing();

// In the child: lets the parent trace it. False where ptrace is denied or emulated.
bool consent_to_tracing();

// In the child: stops for the tracer. The traced stretch lies between two of these.
void pause_for_tracer();

struct LeftTrace : std::runtime_error {
  LeftTrace() : std::runtime_error{"the child left its trace"} {}
};

// Failure throws.
class Tracer {
 public:
  explicit Tracer(pid_t child);  // waits for its first pause

  std::uintptr_t next_instruction() const;
  bool step();  // false at the second pause

  // From the first pause, executes `count` instructions of a trace that an equal child left.
  // Stepping each run from its start would take minutes, so this hops by breakpoints.
  void replay(std::span<const std::uintptr_t> trace, std::size_t count);

 private:
  int await_stop() const;
  void run_to(std::uintptr_t address);

  pid_t child_;
};

}  // namespace pinyard::test
