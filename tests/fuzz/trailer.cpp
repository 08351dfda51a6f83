// The trailer of a message. Whatever it says, the parts lie in the block and apart; and they are
// those that were asked for unless the block was edited or resized.
#include <pinyard/message.hpp>

#include "base/arithmetic.hpp"
#include "fuzz/holdings.hpp"

namespace pinyard::fuzz {
namespace {

class TrailerTarget final : public Target {
 public:
  void run(Input& input) override {
    const MessageOptions asked{.header_size = block_size_from(input) - 1,
                               .payload_size = block_size_from(input) - 1};
    Block block = allocate_message(pool_, asked).value();
    const MessageParts fresh = message_parts(block).value();
    REQUIRE(fresh.header.size() == asked.header_size && fresh.payload.size() == asked.payload_size);

    if (input.flag()) block.resize(block_size_from(input)).value();
    const auto bytes = block.buffer().writable_bytes();
    const auto trailer = bytes.last(std::min<std::size_t>(bytes.size(), 16));
    while (!input.empty()) input.edit_number(trailer.subspan(input.below(trailer.size())));
    const auto parts = message_parts(block);
    REQUIRE(parts || failed_as(parts, Errc::invalid));
    if (!parts) return;
    const Range header = Range::of(parts->header);
    const Range payload = Range::of(parts->payload);
    REQUIRE(payload.begin == block.buffer().address() && payload.end <= header.begin);
    REQUIRE(header.begin % 16 == 0 && header.end <= Range::of(block.buffer()).end - 16);
  }

  std::size_t longest_input() const override { return 64; }

 private:
  Pool pool_ = Pool::create({.size = 16 * MiB}).value();
};

}  // namespace

std::unique_ptr<Target> trailer_target() { return std::make_unique<TrailerTarget>(); }

}  // namespace pinyard::fuzz
