// A second process that owns GPU memory and lends it, as the test tells it to.
#pragma once

#include <array>
#include <bit>
#include <type_traits>
#include <vector>

#include "cuda/gpu.hpp"

namespace pinyard::test {

// An export, as it travels to the test.
struct ExportedBuffer {
  Buffer buffer;  // in the owner
  std::size_t index = 0;
  std::size_t size = 0;
  std::array<std::byte, max_handle_size> bytes = {};

  Wire handle() const { return Wire{bytes}.first(size); }
};

// An allocation that the owner exports with the driver alone.
struct RawExport {
  Buffer buffer;
  CUipcMemHandle handle = {};
};

// What lives in the owner's process.
struct OwnerSide {
  Endpoint endpoint;
  Pool pool;
  std::vector<Block> blocks;
  std::vector<Export> exports;
  std::optional<PendingFill> pending;

  ExportedBuffer lend(Buffer buffer, ShareOptions options = {});
};

// Make it before CUDA starts in this process.
class Owner {
 public:
  Owner();

  // Runs `action(OwnerSide&)` there. The action and its result travel as bytes, so it must capture
  // by value. Its code has one address in both, because one is a fork of the other.
  template <class Action>
  auto run(Action action) {
    using Value = std::invoke_result_t<Action, OwnerSide&>;
    const Runner runner = [](OwnerSide& side, const Link& link) {
      const auto closure = std::bit_cast<Action>(link.receive_value<Bytes<Action>>());
      if constexpr (std::is_void_v<Value>) {
        closure(side);
        link.signal();
      } else {
        link.send_value(closure(side));
      }
    };
    child_.link().send_value(runner);
    child_.link().send_value(action);
    return child_.link().receive_value<std::conditional_t<std::is_void_v<Value>, char, Value>>();
  }

  Wire address() const { return address_; }
  ExportedBuffer lend(Buffer buffer);
  ExportedBuffer lend_new(std::size_t size, std::uint64_t seed);
  ExportedBuffer lend_pending(std::size_t size,
                              std::uint64_t seed);  // filled only by finish_pending()
  void finish_pending();
  RawExport export_raw(std::size_t size);
  bool holds(Buffer buffer, std::uint64_t seed, std::size_t offset = 0);
  Errc revoke(const ExportedBuffer& lent, std::chrono::milliseconds wait);  // Errc{} for success
  void revoke_and_free(const ExportedBuffer& lent);
  void reset_and_free(const ExportedBuffer& lent);
  void kill() { child_.kill(); }

 private:
  using Runner = void (*)(OwnerSide&, const Link&);
  template <class T>
  using Bytes = std::array<std::byte, sizeof(T)>;

  Child child_;
  std::vector<std::byte> address_;
};

// The test's process borrows from an Owner, with GPU 0 current in both.
class BorrowingTest : public GpuTest {
 protected:
  BorrowingTest();

  // Whether read() gives the owner's pattern.
  bool reads(const ExportedBuffer& lent, std::uint64_t seed, std::size_t offset = 0);

  Owner owner;
  Endpoint endpoint;
  Peer peer;
};

// How often the double has opened a memory handle.
std::size_t opens();

}  // namespace pinyard::test
