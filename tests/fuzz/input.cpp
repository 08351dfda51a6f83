#include "fuzz/input.hpp"

#include "base/wire.hpp"

namespace pinyard::fuzz {

std::uint64_t Input::number(std::size_t width) {
  std::uint64_t value = 0;
  width = std::min(width, rest_.size());
  if (width != 0) std::memcpy(&value, rest_.data(), width);
  rest_ = rest_.subspan(width);
  return value;
}

void Input::edit_number(std::span<std::byte> bytes) {
  if (bytes.empty()) return;
  const std::size_t width = std::min(std::size_t{1} << below(4), bytes.size());
  const auto step = [this] { return static_cast<std::uint64_t>(below(256)); };
  std::uint64_t value = Input{bytes}.number(width);
  switch (below(6)) {
    case 0: value += step(); break;
    case 1: value -= step(); break;
    case 2: value ^= std::uint64_t{1} << below(8 * width); break;
    case 3: value = step(); break;
    case 4: value = ~step(); break;
    default: value = number(width);
  }
  std::memcpy(bytes.data(), &value, width);
}

void Input::edit(Bytes& bytes, std::size_t limit) {
  const std::size_t longest = limit + 16;
  for (std::size_t edits = below(8); edits > 0; --edits) {
    const std::size_t at = below(bytes.size() + 1);
    const auto place = bytes.begin() + static_cast<std::ptrdiff_t>(at);
    switch (below(8)) {
      case 5: {
        const std::size_t count = std::min(below(65), longest - std::min(longest, bytes.size()));
        bytes.insert(place, count, static_cast<std::byte>(below(256)));
        break;
      }
      case 6:
        bytes.erase(place, place + std::min(static_cast<long>(below(65)), bytes.end() - place));
        break;
      case 7: bytes.resize(below(longest + 1)); break;
      default: edit_number(std::span{bytes}.subspan(at));
    }
  }
}

Bytes Input::edited_wire(Wire valid, std::size_t limit) {
  Bytes bytes = copy_of(valid);
  edit(bytes, limit);
  if (std::uint32_t sum = 0; bytes.size() >= sizeof sum && below(16) != 15) {
    const std::size_t body = bytes.size() - sizeof sum;
    sum = checksum(Wire{bytes}.first(body));
    std::memcpy(&bytes[body], &sum, sizeof sum);
  }
  return copy_of(bytes);  // without spare capacity, so that ASan sees a read past the end
}

}  // namespace pinyard::fuzz
