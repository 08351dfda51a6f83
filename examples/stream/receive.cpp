// The receiving process: joins the pool, uses each block where it lies, and frees it.

#include <pinyard/pinyard.hpp>

#include "stream.hpp"

void receive_through_pool(const Consumer& consume) {
  auto pool = pinyard::Pool::attach(hear()).value();
  auto channel = pool.receiver("stream", {.senders = 1}).value();

  std::uint64_t received = 0;
  for (;;) {
    auto block = channel.receive(std::chrono::nanoseconds::max());
    if (!block && block.error().code() == pinyard::Errc::gone) break;
    consume(block.value().buffer().bytes());
    received += block->buffer().size();
  }  // the end of a Block frees it, in whichever process

  // A sender is gone whether it closed or died. One that finished also tells its count.
  confirm_total(received);
}
