// A program that uses all three verbs, and so has each kind of descriptor, thread and mapping.
#pragma once

#include <unistd.h>

#include <chrono>
#include <string>
#include <vector>

#include <pinyard/pinyard.hpp>

#include "os/mapping.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/results.hpp"

namespace pinyard::test {

using namespace std::chrono_literals;

// A double of a device, whose every call is a cancellation point, as a driver's may be.
struct SleepyRegistrar {
  using Key = int;
  SleepyRegistrar() = default;
  SleepyRegistrar(SleepyRegistrar&& other) noexcept : used{std::exchange(other.used, false)} {}
  ~SleepyRegistrar() {
    if (used) ::usleep(1);
  }
  Result<Key> pin(const PinRequest&) {
    used = true;
    return ::usleep(1);
  }
  static void unpin(Key) { ::usleep(1); }

  bool used = false;
};

// Its calls throw if they fail.
class Workload {
 public:
  explicit Workload(const std::string& pool_file);

  // Makes and ends one more of everything.
  void run_once();

  std::string path;
  Pool in_file, anonymous;
  Sender sender;
  Receiver receiver;
  Cache<int> cache;
  Endpoint endpoint;
  Peer peer;
  Block block;
  Export loan;
  View view;
};

}  // namespace pinyard::test
