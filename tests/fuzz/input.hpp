// Reads the fuzzer's bytes as choices, and as edits to valid values. Those hold random ids and
// secrets, so edits are also what keeps a corpus good from one run to the next.
#pragma once

#include <algorithm>
#include <cstring>
#include <string_view>
#include <vector>

#include <pinyard/buffer.hpp>

namespace pinyard::fuzz {

using Bytes = std::vector<std::byte>;

inline Bytes copy_of(Wire wire) { return {wire.begin(), wire.end()}; }

// Past its end it gives zeroes, and zero always chooses to leave things as they are.
class Input {
 public:
  explicit Input(Wire bytes) : rest_{bytes} {}

  bool empty() const { return rest_.empty(); }
  std::string_view rest() const {
    return {reinterpret_cast<const char*>(rest_.data()), rest_.size()};
  }

  std::uint64_t number(std::size_t width);
  std::size_t below(std::size_t limit) {
    return number(limit <= 0x100 ? 1 : limit <= 0x10000 ? 2 : 4) % limit;
  }
  bool flag() { return below(2) != 0; }
  template <class List>
  auto& one_of(List& list) {
    return list[below(std::size(list))];
  }

  // Changes a number of 1 to 8 bytes at the start of `bytes`.
  void edit_number(std::span<std::byte> bytes);
  // Makes up to 7 changes. The result may be a little longer than `limit`.
  void edit(Bytes& bytes, std::size_t limit);
  // The same for a string of the wire codec, whose checksum is then mostly made right again.
  Bytes edited_wire(Wire valid, std::size_t limit);

 private:
  Wire rest_;
};

}  // namespace pinyard::fuzz
