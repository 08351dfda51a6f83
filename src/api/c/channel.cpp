#include <memory>
#include <span>
#include <vector>

#include <pinyard/message.hpp>

#include "api/c/pool.hpp"
#include "pool/channel/receiver.hpp"
#include "pool/format/parts.hpp"

using namespace pinyard;

namespace pinyard::c {

template <>
struct Behind<pinyard_sender> {
  using Owner = Sender;
};
template <>
struct Behind<pinyard_receiver> {
  using Owner = Receiver;
};

namespace {

Result<ReceiverOptions> receiver_options_from(const pinyard_receiver_options* options) noexcept {
  const auto given = read_struct(options);
  PINYARD_TRY(given);
  PINYARD_TRY(require_known(given->flags, PINYARD_RECEIVER_SHARED | PINYARD_RECEIVER_KEEP_OPEN,
                            "a receiver's flags"));
  return ReceiverOptions{.shared = (given->flags & PINYARD_RECEIVER_SHARED) != 0,
                         .senders = given->senders,
                         .keep_open = (given->flags & PINYARD_RECEIVER_KEEP_OPEN) != 0};
}

// The handles for a message's parts, which are made before it is taken, so that it cannot be lost.
class PartHandles {
 public:
  void make(std::size_t count) {
    blocks_.resize(count);
    for (std::unique_ptr<Block>& block : blocks_) {
      if (!block) block = std::make_unique<Block>();
    }
    array_.reset(new pinyard_block*[count]);
  }

  pinyard_block** fill(std::span<Block> parts) noexcept {
    for (std::size_t index = 0; index < parts.size(); ++index) {
      *blocks_[index] = std::move(parts[index]);
      array_[index] = reinterpret_cast<pinyard_block*>(blocks_[index].release());
    }
    return parts.empty() ? nullptr : array_.release();
  }

 private:
  std::vector<std::unique_ptr<Block>> blocks_;
  std::unique_ptr<pinyard_block*[]> array_;  // NOLINT(modernize-avoid-c-arrays): for C
};

}  // namespace
}  // namespace pinyard::c

pinyard_status pinyard_pool_sender(pinyard_pool* pool, const char* channel,
                                   pinyard_sender** sender) {
  return c::create(sender, [&] { return c::owner(pool).sender(c::text_from(channel)); });
}

pinyard_status pinyard_pool_sender_with(pinyard_pool* pool, const char* channel,
                                        const pinyard_sender_options* options,
                                        pinyard_sender** sender) {
  return c::create(sender, [&]() -> Result<Sender> {
    const auto given = c::read_struct(options);
    PINYARD_TRY(given);
    PINYARD_TRY(c::require_known(given->flags, PINYARD_SENDER_DROP_OLDEST, "a sender's flags"));
    const WhenFull when_full = given->flags != 0 ? WhenFull::drop_oldest : WhenFull::wait;
    return c::owner(pool).sender(c::text_from(channel), {given->depth, when_full});
  });
}

pinyard_status pinyard_sender_send(pinyard_sender* sender, pinyard_block** block, uint64_t wait) {
  return c::pass_on(block,
                    [&](Block& sent) { return c::owner(sender).send(sent, c::wait_from(wait)); });
}

pinyard_status pinyard_sender_send_parts(pinyard_sender* sender, pinyard_block** parts,
                                         size_t count, uint64_t wait) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(pool::check_part_count(count));
    if (count != 0) PINYARD_TRY(c::require(parts, "the parts"));
    const std::span<pinyard_block*> handles{parts, count};
    for (const pinyard_block* handle : handles) PINYARD_TRY(c::require(handle, "a part"));
    std::vector<Block> blocks(count);
    for (std::size_t index = 0; index < count; ++index)
      blocks[index] = std::move(c::owner(handles[index]));
    Result<void> sent = c::owner(sender).send(blocks, c::wait_from(wait));
    // Backwards, since a handle that was given twice has its block in the first place.
    for (std::size_t index = count; index-- > 0;) {
      c::owner(handles[index]) = std::move(blocks[index]);
      if (sent) c::destroy(std::exchange(handles[index], nullptr));
    }
    return sent;
  });
}

pinyard_status pinyard_sender_flush(pinyard_sender* sender, uint64_t wait) {
  return c::run([&] { return c::owner(sender).flush(c::wait_from(wait)); });
}

pinyard_status pinyard_sender_send_empty(pinyard_sender* sender, uint64_t wait) {
  return c::run([&] { return c::owner(sender).send_empty(c::wait_from(wait)); });
}

int pinyard_sender_has_receiver(const pinyard_sender* sender) {
  return c::owner(sender).has_receiver();
}

size_t pinyard_sender_backlog(const pinyard_sender* sender) { return c::owner(sender).backlog(); }

uint64_t pinyard_sender_dropped(const pinyard_sender* sender) { return c::owner(sender).dropped(); }

void pinyard_sender_interrupt(pinyard_sender* sender) {
  if (sender != nullptr) c::owner(sender).interrupt();
}

void pinyard_sender_destroy(pinyard_sender* sender) { c::destroy(sender); }

pinyard_status pinyard_pool_receiver(pinyard_pool* pool, const char* channel,
                                     pinyard_receiver** receiver) {
  return c::create(receiver, [&] { return c::owner(pool).receiver(c::text_from(channel)); });
}

pinyard_status pinyard_pool_receiver_with(pinyard_pool* pool, const char* channel,
                                          const pinyard_receiver_options* options,
                                          pinyard_receiver** receiver) {
  return c::create(receiver, [&]() -> Result<Receiver> {
    const Result<ReceiverOptions> given = c::receiver_options_from(options);
    PINYARD_TRY(given);
    return c::owner(pool).receiver(c::text_from(channel), *given);
  });
}

pinyard_status pinyard_pool_inbox(pinyard_pool* pool, const pinyard_receiver_options* options,
                                  pinyard_receiver** receiver) {
  return c::create(receiver, [&]() -> Result<Receiver> {
    const Result<ReceiverOptions> given = c::receiver_options_from(options);
    PINYARD_TRY(given);
    return c::owner(pool).inbox(*given);
  });
}

const char* pinyard_receiver_name(const pinyard_receiver* receiver) {
  return c::owner(receiver).name().data();  // NOLINT(*-stringview-data-usage): a null follows
}

pinyard_status pinyard_receiver_receive_parts(pinyard_receiver* receiver, uint64_t wait,
                                              pinyard_block*** parts, size_t* count) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require(parts, "the place for the parts"));
    PINYARD_TRY(c::require(count, "the place for their number"));
    *parts = nullptr;
    *count = 0;
    c::PartHandles handles;
    auto message = detail::ReceiverAccess::receive_parts(
        c::owner(receiver), c::wait_from(wait), [&](std::size_t size) { handles.make(size); });
    PINYARD_TRY(message);
    *parts = handles.fill(*message);
    *count = message->size();
    return {};
  });
}

void pinyard_parts_free(pinyard_block** parts, size_t count) {
  if (parts == nullptr) return;
  for (pinyard_block* part : std::span{parts, count}) c::destroy(part);
  delete[] parts;
}

pinyard_status pinyard_pool_remove_channel(pinyard_pool* pool, const char* channel, size_t* bytes) {
  return c::run(
      [&] { return c::deliver(bytes, c::owner(pool).remove_channel(c::text_from(channel))); });
}

pinyard_status pinyard_receiver_receive(pinyard_receiver* receiver, uint64_t wait,
                                        pinyard_block** block) {
  return c::create(block, [&] { return c::owner(receiver).receive(c::wait_from(wait)); });
}

pinyard_status pinyard_receiver_file_descriptor(pinyard_receiver* receiver, int* descriptor) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require(descriptor, "the place for the descriptor"));
    return c::deliver(descriptor, c::owner(receiver).file_descriptor());
  });
}

size_t pinyard_receiver_backlog(const pinyard_receiver* receiver) {
  return c::owner(receiver).backlog();
}

uint64_t pinyard_receiver_dropped(const pinyard_receiver* receiver) {
  return c::owner(receiver).dropped();
}

void pinyard_receiver_interrupt(pinyard_receiver* receiver) {
  if (receiver != nullptr) c::owner(receiver).interrupt();
}

void pinyard_receiver_destroy(pinyard_receiver* receiver) { c::destroy(receiver); }

pinyard_status pinyard_pool_allocate_message(pinyard_pool* pool,
                                             const pinyard_message_options* options,
                                             pinyard_block** block) {
  return c::create(block, [&]() -> Result<Block> {
    const auto given = c::read_struct(options);
    PINYARD_TRY(given);
    return allocate_message(c::owner(pool), {given->header_size, given->payload_size,
                                             given->alignment, c::wait_from(given->wait)});
  });
}

pinyard_status pinyard_block_message_parts(const pinyard_block* block, pinyard_buffer* header,
                                           pinyard_buffer* payload) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require(block, "the block"));
    const auto parts = message_parts(c::owner(block));
    PINYARD_TRY(parts);
    if (header != nullptr) *header = c::to_c(parts->header);
    if (payload != nullptr) *payload = c::to_c(parts->payload);
    return {};
  });
}
