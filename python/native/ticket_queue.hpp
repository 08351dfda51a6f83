// The shared state of pinyard.Queue. A channel cannot serve: it holds 1,024 single blocks of one
// pool, and a Queue holds any number of messages, each of several blocks from two pools.
//
// This is a ring of tickets under a robust mutex. One store publishes a message and one consumes
// it, so whoever follows a killed process finds whole messages, and frees what it left.
#pragma once

#include <chrono>
#include <span>
#include <vector>

#include <pinyard/pool.hpp>

namespace pinyard::python {

class TicketQueue {
 public:
  struct Part {
    Block block;
    std::size_t offset = 0;
    std::size_t size = 0;
    bool in_data_pool = false;
  };
  struct Waits {
    std::chrono::nanoseconds for_lock{};
    std::chrono::nanoseconds for_others{};
  };

  // The queue's place in `home`, where it stays until that pool ends. A limit of 0 is none.
  static Result<std::size_t> create(Pool& home, std::size_t limit) noexcept;
  TicketQueue(Pool& home, Pool& data, std::size_t place) noexcept;

  // These three are busy if the lock was not to be had. They may time out early.
  Result<void> push(std::span<Part> message, Waits waits) noexcept;
  Result<void> pop(std::vector<Part>& message, Waits waits) noexcept;
  // Frees the messages that wait, and from now on those that are pushed.
  Result<void> discard(Waits waits) noexcept;

  // The messages that wait. It never waits itself.
  std::size_t size() noexcept;

 private:
  struct Entry;
  struct Shared;
  struct Wakeups;
  class Lock;

  [[nodiscard]] std::span<Entry> ring() const noexcept;
  [[nodiscard]] Entry& entry(std::uint64_t position) const noexcept;
  [[nodiscard]] std::size_t count() const noexcept;
  Result<Block> take(const Entry& entry) noexcept;
  void free_between(std::uint64_t first, std::uint64_t last) noexcept;
  Result<void> reserve(std::size_t entries) noexcept;
  Result<void> append(std::span<Part> message) noexcept;
  Result<void> take_message(std::vector<Part>& message) noexcept;

  Pool& home_;
  Pool& data_;
  Shared& shared_;
};

}  // namespace pinyard::python
