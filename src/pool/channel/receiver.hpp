// The ways into a Receiver that its public interface lacks.
#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include <pinyard/pool.hpp>

namespace pinyard::pool {

class Core;

// Learns the number of parts before a message is taken. If it throws std::bad_alloc, the message
// stays in the channel.
using PrepareParts = std::function<void(std::size_t)>;

}  // namespace pinyard::pool

namespace pinyard::detail {

struct ReceiverAccess {
  static Result<Receiver> open(pool::Core& core, std::string_view name,
                               const ReceiverOptions& options);
  static Result<std::vector<Block>> receive_parts(Receiver& receiver, std::chrono::nanoseconds wait,
                                                  const pool::PrepareParts& prepare) noexcept;
};

}  // namespace pinyard::detail
