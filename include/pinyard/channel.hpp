// The ends of a channel: a named queue of blocks inside a pool. Include <pinyard/pool.hpp>, whose
// Pool opens them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <pinyard/result.hpp>

namespace pinyard {

class Block;

namespace detail {
class SenderState;
class ReceiverState;
struct ReceiverAccess;
}  // namespace detail

enum class WhenFull {
  wait,
  drop_oldest,  // frees the blocks that have waited longest, whoever sent them; never waits
};

struct SenderOptions {
  // The channel is full for this sender at so many messages. 0: 1,024. SIZE_MAX: no limit.
  std::size_t depth = 0;
  WhenFull when_full = WhenFull::wait;
};

struct ReceiverOptions {
  bool shared = false;  // other shared receivers may be open; each message goes to one of them
  // The channel ends once so many Senders have opened it, and all have closed or died. 0: never.
  std::size_t senders = 0;
  bool keep_open = false;  // it never ends, whatever `senders` says
};

// A sending end of a channel. Any number of threads may send at once.
class PINYARD_EXPORT Sender {
 public:
  Sender() noexcept = default;
  Sender(Sender&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Sender& operator=(Sender&& other) noexcept;
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  ~Sender() { reset(); }

  explicit operator bool() const noexcept { return state_ != nullptr; }
  void reset() noexcept;

  // Empties the Block on success; the caller keeps it on failure (timed_out: the channel is full).
  // A block that was sent waits for a receiver, even if this process dies. gone: the channel is an
  // inbox, and has ended.
  Result<void> send(Block& block, std::chrono::nanoseconds wait) noexcept;

  // One message of up to 65,536 blocks. All arrive together and in order, or none does, whoever
  // dies. Empties the Blocks on success; the caller keeps all of them on failure.
  Result<void> send(std::span<Block> parts, std::chrono::nanoseconds wait) noexcept;

  // A message that takes no room in the pool. It arrives, in its turn, as an empty Block.
  Result<void> send_empty(std::chrono::nanoseconds wait) noexcept;

  // Waits until nothing that this Sender has sent still waits in the channel. gone: the channel is
  // an inbox, and ended before that.
  Result<void> flush(std::chrono::nanoseconds wait) noexcept;

  // Whether a live member has a receiving end open now. Costs a system call.
  [[nodiscard]] bool has_receiver() const noexcept;

  // The messages that wait, and those that senders have ever dropped. 0 if empty or inherited.
  [[nodiscard]] std::size_t backlog() const noexcept;
  [[nodiscard]] std::uint64_t dropped() const noexcept;

  // Safe in a signal handler and from any thread. Calls that wait now, or else the next one that
  // would, answer interrupted.
  void interrupt() noexcept;

 private:
  friend class Pool;
  detail::SenderState* state_ = nullptr;
};

// A receiving end of a channel. One thread at a time, except in backlog(), dropped() and
// interrupt(); give each thread of a team a shared Receiver of its own.
class PINYARD_EXPORT Receiver {
 public:
  Receiver() noexcept = default;
  Receiver(Receiver&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Receiver& operator=(Receiver&& other) noexcept;
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver() { reset(); }

  explicit operator bool() const noexcept { return state_ != nullptr; }
  void reset() noexcept;

  // The oldest block. timed_out: none came. gone: drained, and ended as ReceiverOptions::senders
  // asks.
  Result<Block> receive(std::chrono::nanoseconds wait) noexcept;

  // The oldest message, whole. receive() answers `invalid` for one of several parts, and leaves it.
  // An empty message has no parts.
  Result<std::vector<Block>> receive_parts(std::chrono::nanoseconds wait) noexcept;

  // The channel's name. The text lives as long as the Receiver, and a null character follows it.
  [[nodiscard]] std::string_view name() const noexcept;

  // For poll() or epoll: readable while receive() has a block or `gone` to report. The Receiver
  // owns it: do not read or close it. The first call starts a thread, which watches for deaths.
  Result<int> file_descriptor() noexcept;

  // As in Sender.
  [[nodiscard]] std::size_t backlog() const noexcept;
  [[nodiscard]] std::uint64_t dropped() const noexcept;
  void interrupt() noexcept;

 private:
  friend class Pool;
  friend struct detail::ReceiverAccess;
  detail::ReceiverState* state_ = nullptr;
};

}  // namespace pinyard
