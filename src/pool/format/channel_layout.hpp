// The tables of channels as they lie in memory and on file. Any change needs a new format version.
// What a later format added to a Channel lies in the padding of format 1, and starts as zeroes.
#pragma once

#include <algorithm>
#include <string_view>

#include "pool/format/layout.hpp"

namespace pinyard::pool {

// The table before the extent has at most `first_channels`. The rest are in the extension.
inline constexpr std::uint32_t first_channels = 1024;
inline constexpr std::uint32_t channel_limit = 16384;
inline constexpr std::size_t ring_size = 1024;
inline constexpr std::size_t longest_channel_name = 63;
inline constexpr std::uint32_t segment_limit = 1 << 18;

using Cells = std::array<Field<std::uint64_t>, ring_size>;
using MemberBits = std::array<Field<std::uint64_t>, member_limit / 64>;

// A receiver whose file descriptor senders make readable themselves, by a write to its pipe.
struct Poller {
  Field<Serial> serial;  // 0: vacant
  Field<std::int32_t> pid;
  Field<std::int32_t> fd;
  Field<std::uint32_t> inode;
};

inline constexpr unsigned poller_limit = 7;

// What an entry of the table is used for, and how often it has been given a new use.
class ChannelUse {
 public:
  enum class Kind : std::uint8_t { named, inbox, ending, vacant };

  // The bits below this count the receivers that have opened an inbox, and wrap around.
  static constexpr unsigned shift = 20;

  constexpr ChannelUse(std::uint64_t generation, Kind kind) noexcept
      : bits_(generation << 2 | static_cast<std::uint8_t>(kind)) {}
  constexpr explicit ChannelUse(std::uint64_t word) noexcept : bits_(word >> shift) {}

  [[nodiscard]] constexpr std::uint64_t word() const noexcept { return bits_ << shift; }
  [[nodiscard]] constexpr std::uint64_t generation() const noexcept { return bits_ >> 2; }
  [[nodiscard]] constexpr Kind kind() const noexcept { return static_cast<Kind>(bits_ & 3); }
  [[nodiscard]] constexpr bool is_open() const noexcept { return kind() <= Kind::inbox; }
  [[nodiscard]] constexpr ChannelUse as(Kind kind) const noexcept { return {generation(), kind}; }
  constexpr bool operator==(const ChannelUse&) const noexcept = default;

 private:
  std::uint64_t bits_;
};

struct Channel {
  Field<std::uint8_t> name_size;
  std::array<Field<char>, longest_channel_name> name;
  Field<Serial> receiver;  // unless it is shared
  Field<std::uint32_t> senders_opened;
  Field<std::uint32_t> arrival_event;
  Field<std::uint32_t> room_event;
  Field<std::uint32_t> arrival_cpu;  // where the last wake-up came from, plus one
  Field<std::uint32_t> room_cpu;
  Field<std::uint32_t> poll_event;
  Field<std::uint32_t> armed_pollers;    // a bit for each, one for all others, then a count
  Field<std::uint32_t> has_many_takers;  // it has had a shared receiver or a dropping sender
  std::array<std::uint32_t, 2> used_by_format_2;
  Field<std::uint32_t> deepest_waiter;  // a hint: the largest depth of a sender that sleeps
  Field<std::uint64_t> dropped;
  Field<std::uint64_t> use;  // a ChannelUse

  alignas(128) MemberBits senders;
  alignas(128) Field<std::uint64_t> tail;  // hints for senders: neither is ever too high
  Field<std::uint64_t> known_head;
  std::array<Poller, poller_limit> pollers;

  alignas(128) Field<std::uint64_t> head;
  Field<std::uint64_t> saved_until;  // what waits before this position is in segments
  Field<std::uint64_t> flush_until;  // a hint: the lowest head that a flush() waits for
  Field<std::uint32_t> flush_event;
  Field<std::uint32_t> had_receiver;        // cleared by a patient sender that finds none
  Field<std::uint32_t> had_patient_sender;  // one that does not drop
  Field<std::uint32_t> had_dropping_sender;
  // The last generation that ended while messages waited, and the position of the first of them.
  Field<std::uint64_t> discarded_generation;
  Field<std::uint64_t> discarded_from;

  alignas(128) Cells cells;
};

// A copy, which a null character ends.
class ChannelName {
 public:
  explicit ChannelName(const Channel& channel) noexcept
      : size_(std::min<std::size_t>(channel.name_size.get(), longest_channel_name)) {
    for (std::size_t at = 0; at < size_; ++at) text_[at] = channel.name[at].get();
  }
  [[nodiscard]] std::string_view view() const noexcept { return {text_.data(), size_}; }

 private:
  std::size_t size_;
  std::array<char, longest_channel_name + 1> text_{};
};

// What the channels of a pool have in common.
struct ChannelHeader {
  Field<std::uint32_t> segments_used;               // a high-water mark
  Field<std::uint32_t> next_segment;                // where the search for a free one goes on
  Field<std::uint32_t> has_parts;                   // a message of several blocks has been made
  Field<std::int64_t> linger;                       // in nanoseconds, as the pool's creator asked
  std::array<Field<Serial>, member_limit> leaving;  // a member's serial, once it is at its end
  std::array<Field<std::uint64_t>, channel_limit / 64> vacant;  // hints, a bit for each channel
};

static_assert(sizeof(Channel) == 8704 && offsetof(Channel, use) == 120);

}  // namespace pinyard::pool
