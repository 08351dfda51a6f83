// The one word that says who has a block. Every hand-over is a single write of it.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <pinyard/detail/pool_fast_path.hpp>

namespace pinyard::pool {

using detail::RawBlock;
using detail::StateWord;

using MemberId = std::uint32_t;
inline constexpr MemberId nobody = 0;
inline constexpr MemberId member_limit = 1024;  // ids lie below it

// From bit 0: member (10), status (2), alignment (3), tag (29), size (20). All zero: free.
class State {
 public:
  enum class Status : std::uint8_t {
    held,      // by a Block of the member
    released,  // to the member's own code
    given,     // by the member, or by nobody once it has died; the tag is the ticket's number
    queued,    // by the member; the tag is the channel and the position in it
  };

  static constexpr std::uint64_t tag_mask = (std::uint64_t{1} << 29) - 1;
  static constexpr std::size_t largest_kept_alignment = 4096;

  constexpr explicit State(std::uint64_t bits) noexcept : bits_(bits) {}

  static constexpr State held(MemberId member, std::size_t size, std::size_t alignment) noexcept {
    const int code = std::min(64 - std::countl_zero((alignment - 1) / detail::block_grain), 7);
    return State{member | static_cast<std::uint64_t>(code) << alignment_shift |
                 std::uint64_t{size} << detail::state_size_shift};
  }

  // The same block in other hands.
  [[nodiscard]] constexpr State passed(Status status, MemberId member,
                                       std::uint64_t tag = 0) const noexcept {
    return State{(bits_ & shape_mask) | member |
                 std::uint64_t{static_cast<std::uint8_t>(status)} << status_shift |
                 (tag & tag_mask) << tag_shift};
  }

  // A block that was cloned. Its references have the holders, and the tag counts them.
  [[nodiscard]] constexpr State with_references(std::uint64_t count) const noexcept {
    return passed(Status::released, nobody, count);
  }
  [[nodiscard]] constexpr bool has_references() const noexcept {
    return status() == Status::released && member() == nobody;
  }

  // A block of a message other than its last. It has no holder of its own, and belongs to whoever
  // has the block at `next`. Its member and its tag hold that offset.
  [[nodiscard]] constexpr State as_part_before(std::size_t next) const noexcept {
    const std::uint64_t grains = next / detail::block_grain;
    return passed(Status::held, grains % member_limit, part_tag | grains / member_limit);
  }
  [[nodiscard]] constexpr bool is_part() const noexcept {
    return status() == Status::held && (tag() & part_tag) != 0;
  }
  [[nodiscard]] constexpr std::size_t next_part() const noexcept {
    return ((tag() & ~part_tag) * member_limit + member()) * detail::block_grain;
  }

  [[nodiscard]] constexpr std::uint64_t bits() const noexcept { return bits_; }
  [[nodiscard]] constexpr bool is_free() const noexcept { return bits_ == 0; }
  [[nodiscard]] constexpr MemberId member() const noexcept { return bits_ % member_limit; }
  [[nodiscard]] constexpr std::uint64_t tag() const noexcept {
    return bits_ >> tag_shift & tag_mask;
  }
  [[nodiscard]] constexpr Status status() const noexcept {
    return static_cast<Status>(bits_ >> status_shift & 3);
  }
  [[nodiscard]] constexpr bool in_transit() const noexcept {
    return status() >= Status::given || is_part();
  }

  // Above largest_kept_alignment it says only "more".
  [[nodiscard]] constexpr std::size_t alignment() const noexcept {
    return detail::block_grain << (bits_ >> alignment_shift & 7);
  }

  // The size asked for lies within 1 MiB of the room that it got, so its low bits settle it.
  [[nodiscard]] constexpr std::size_t size(std::size_t room) const noexcept {
    const std::size_t slack =
        (room - (bits_ >> detail::state_size_shift)) % detail::largest_class_size;
    return slack < room ? room - slack : room;
  }

  constexpr bool operator==(const State&) const noexcept = default;

 private:
  static constexpr std::uint64_t part_tag = std::uint64_t{1} << 28;
  static constexpr unsigned status_shift = 10;
  static constexpr unsigned alignment_shift = 12;
  static constexpr unsigned tag_shift = 15;
  static constexpr std::uint64_t shape_mask =
      std::uint64_t{7} << alignment_shift | ~std::uint64_t{0} << detail::state_size_shift;

  std::uint64_t bits_;
};

// Pairs with store_state(): what the last holder wrote in the block is visible. Also ordered
// after the loader's own stores, for Slabs::disown().
inline State load_state(const StateWord& word) noexcept { return State{word.load()}; }

inline void store_state(StateWord& word, State state) noexcept {
  word.store(state.bits(), std::memory_order_release);
}

// For the states that several members may race to change.
inline bool replace_state(StateWord& word, State expected, State desired) noexcept {
  std::uint64_t bits = expected.bits();
  return word.compare_exchange_strong(bits, desired.bits(), std::memory_order_acq_rel);
}

inline constexpr State free_state{0};

// Of a reference that retains a span for borrowers. Nobody holds it, so it outlives every member.
inline constexpr State held_for_borrowers = State::held(nobody, 1, 1);

}  // namespace pinyard::pool
