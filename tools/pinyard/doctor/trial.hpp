// What the doctor tries. Each trial runs in a process of its own, and may throw.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <pinyard/buffer.hpp>

namespace pinyard::tool {

enum class Verdict { works, limited, off };

struct Finding {
  Verdict verdict = Verdict::works;
  std::string detail;
  std::string cost = {};  // empty: that of the Trial
  std::string cure = {};
};

struct Trial {
  std::string name;
  std::string verb;  // "register", "allocate" or "share", if passing shows that the verb works
  std::function<Finding()> attempt;
  std::string cost;  // to the user, if it is off
  std::string cure;
};

std::vector<Trial> register_trials();
std::vector<Trial> allocate_trials();
std::vector<Trial> share_trials();

// Bytes that depend on their position and the seed, in any kind of memory.
void write_sample(Buffer buffer, unsigned seed);
void expect_sample(Buffer buffer, unsigned seed);

}  // namespace pinyard::tool
