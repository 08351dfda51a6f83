// An owner in a child process, and a borrower connected to it, for each mechanism.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <pinyard/pool.hpp>
#include <pinyard/process.hpp>
#include <pinyard/share.hpp>

#include "os/mapping.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"
#include "support/results.hpp"

namespace pinyard::test {

using namespace std::chrono_literals;
using Bytes = std::vector<std::byte>;

inline constexpr Access read_write = Access::remote_read | Access::remote_write;
inline constexpr auto long_enough = 60s;

// With REAL_XPMEM in the environment, xpmem is the kernel module; otherwise it is the double.
bool real_xpmem();

Bytes patterned(std::size_t size, std::uint64_t seed);
inline Bytes copy_of(Wire wire) { return {wire.begin(), wire.end()}; }

void stop(const Child& process);  // returns once all its threads have stopped

// A suite with a row for each mechanism.
class EachMechanism : public testing::TestWithParam<std::string_view> {
 public:
  static auto all() { return testing::Values("mapped", "xpmem", "cma", "relay"); }
  static std::string name_of(const testing::TestParamInfo<std::string_view>& row);

 protected:
  static std::string_view way() { return GetParam(); }
  static bool maps() { return way() == "mapped" || way() == "xpmem"; }
};

// An endpoint, and memory that the first mechanism in its list can carry.
class Side {
 public:
  explicit Side(const EndpointOptions& options);

  std::span<std::byte> allocate(std::size_t size, std::uint64_t seed);  // aligned to a page

  Endpoint endpoint;
  Pool pool;  // only for mapped

 private:
  std::vector<Block> blocks_;
  os::Descriptor file_;  // only for the double, which sees nothing else
  os::Mapping arena_;
  std::size_t used_ = 0;
};

class Owner : public Side {
 public:
  Owner(const EndpointOptions& options, Link& to_borrower);

  Export lend(Buffer buffer, Access access = read_write);  // and sends its handle
  // Tells the borrower that all so far is done, and waits for its next step().
  void pause() const;

  Link& link;
};

// Starts the owner, which ends after `script` once the borrower has finished, and connects.
class Borrower {
 public:
  using Script = std::function<void(Owner&)>;

  Borrower(const EndpointOptions& options, const Script& script,
           const std::function<void()>& prepare_owner = {});
  Borrower(std::string_view mechanisms, const Script& script)
      : Borrower{EndpointOptions{.mechanisms = mechanisms}, script} {}

  Bytes next_handle() { return owner.link().receive(); }
  void await_pause() { owner.link().await(); }
  void resume() { owner.link().signal(); }
  void step();    // lets a paused owner run to its next pause
  void finish();  // and checks that the owner's expectations held
  void stop_owner() const { stop(owner); }

  // Reads all of a buffer, and checks its bytes.
  testing::AssertionResult sees(Wire handle, std::size_t size, std::uint64_t seed);

  Child owner;
  Bytes address;
  Endpoint endpoint;
  Peer peer;
};

// An owner's script: lends one buffer with the pattern of seed 1, until the borrower finishes.
Borrower::Script lends(std::size_t size, Access access = read_write);

}  // namespace pinyard::test
