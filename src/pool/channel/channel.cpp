#include "pool/channel/channel.hpp"

#include <algorithm>
#include <charconv>

#include "base/failure.hpp"
#include "pool/recovery/channels.hpp"

namespace pinyard::pool {
namespace {

using UseKind = ChannelUse::Kind;

// An inbox's name has a number: its index and generation, under the pool's id. So it leads straight
// to the channel, and is given neither again nor by another pool.
constexpr std::string_view inbox_prefix = "@inbox-";
using InboxName = std::array<char, inbox_prefix.size() + 16>;

InboxName inbox_name(const Metadata& metadata, std::uint32_t index, ChannelUse use) noexcept {
  std::uint64_t number =
      (use.generation() * channel_limit + index) ^ metadata.header().identity.id[0];
  InboxName name{};
  std::ranges::copy(inbox_prefix, name.begin());
  for (std::size_t at = name.size(); at-- > inbox_prefix.size(); number /= 16) {
    name[at] = "0123456789abcdef"[number % 16];
  }
  return name;
}

std::optional<std::uint32_t> index_in_inbox_name(const Metadata& metadata,
                                                 std::string_view name) noexcept {
  if (name.size() != InboxName{}.size() || !name.starts_with(inbox_prefix)) return std::nullopt;
  std::uint64_t number = 0;
  const char* const end = name.data() + name.size();
  if (std::from_chars(name.data() + inbox_prefix.size(), end, number, 16).ptr != end) {
    return std::nullopt;
  }
  return static_cast<std::uint32_t>((number ^ metadata.header().identity.id[0]) % channel_limit);
}

bool is_named(const Channel& channel, std::string_view name) noexcept {
  return channel.name_size.get() == name.size() &&
         std::equal(
             name.begin(), name.end(), channel.name.begin(),
             [](char wanted, const Field<char>& stored) { return stored.get() == wanted; }) &&
         ChannelUse{channel.use.get()}.is_open();
}

std::optional<std::uint32_t> look_up(const Metadata& metadata, std::string_view name) noexcept {
  const std::uint32_t used = metadata.channels_used();
  if (const std::optional<std::uint32_t> index = index_in_inbox_name(metadata, name)) {
    return *index < used && is_named(metadata.channel(*index), name) ? index : std::nullopt;
  }
  for (std::uint32_t index = 0; index < used; ++index) {
    if (is_named(metadata.channel(index), name)) return index;
  }
  return std::nullopt;
}

bool is_vacant(const Ring& ring) noexcept { return ring.use().kind() == UseKind::vacant; }

// Spares an ended inbox that still has senders: a new use could overwrite what flush() reads. The
// last of them gives the hint again. So does release_channels(), after a death in here.
std::optional<std::uint32_t> take_vacant_channel(const Metadata& metadata) noexcept {
  const std::uint32_t used = metadata.channels_used();
  for (std::uint32_t word = 0; 64 * word < used; ++word) {
    Field<std::uint64_t>& hints = metadata.channel_header().vacant[word];
    for (std::uint64_t bits = hints.get(); bits != 0; bits &= bits - 1) {
      const std::uint32_t index = 64 * word + static_cast<std::uint32_t>(std::countr_zero(bits));
      hints.fetch_and(~(std::uint64_t{1} << index % 64));
      if (index < used && is_vacant(Ring{metadata, index}) &&
          count_live(metadata, metadata.channel(index).senders, 1, [](Serial) { return true; }) ==
              0) {
        return index;
      }
    }
  }
  return std::nullopt;
}

bool is_disused(const Membership& self, const Ring& ring) noexcept {
  return ring.empty() && !has_live_member(self, ring.receivers()) &&
         !has_live_member(self, ring.channel().senders) && ring.empty();
}

Result<std::uint32_t> take_channel(PoolLock& lock) noexcept {
  const Metadata& metadata = lock.metadata();
  if (const std::optional<std::uint32_t> index = take_vacant_channel(metadata)) return *index;
  const std::uint32_t used = metadata.channels_used();
  if (used < metadata.geometry().channels) {
    raise_high_water(metadata.header().channels_used, used + 1);
    return used;
  }
  reclaim_dead(lock, {});
  if (const std::optional<std::uint32_t> index = take_vacant_channel(metadata)) return *index;
  for (std::uint32_t index = 0; index < used; ++index) {
    if (is_vacant(Ring{metadata, index})) return index;
  }
  for (std::uint32_t index = 0; index < used; ++index) {
    if (is_disused(lock.membership(), Ring{metadata, index})) return index;
  }
  return fail(Errc::exhausted, "all ", used, " channels of the pool are in use; close some, ",
              "free those that nobody reads with remove_channel(), or create it larger");
}

ChannelUse next_use(const Ring& ring, UseKind kind) noexcept {
  return {ring.use().generation() + 1, kind};
}

// A death in here leaves the channel vacant.
void start_use(const Ring& ring, ChannelUse use, std::string_view name) noexcept {
  Channel& channel = ring.channel();
  channel.use.store(use.as(UseKind::vacant).word());
  for (MemberBits* side : {&channel.senders, &ring.receivers()}) {
    for (Field<std::uint64_t>& word : *side) word.set(0);
  }
  for (Field<std::uint32_t>* field :
       {&channel.receiver, &channel.senders_opened, &channel.has_many_takers,
        &channel.deepest_waiter, &channel.had_receiver, &channel.had_patient_sender,
        &channel.had_dropping_sender}) {
    field->set(0);
  }
  channel.dropped.set(0);
  for (std::size_t index = 0; index < name.size(); ++index) channel.name[index].set(name[index]);
  channel.name_size.set(static_cast<std::uint8_t>(name.size()));
  channel.use.set(use.word());
}

std::size_t free_messages(Core& core, std::uint32_t index, ChannelUse use) noexcept {
  const CriticalSection until_freed;
  std::size_t bytes = 0;
  finish_channel(Ring{core.metadata(), index, use.as(UseKind::ending)}, core.membership().id,
                 [&](const MessageBlock& part) {
                   bytes += part.size();
                   core.free_block(part.location);
                 });
  return bytes;
}

// Ends it under the lock, and empties it without.
Result<std::size_t> remove_channel(Core& core, std::string_view name) noexcept {
  std::optional<PoolLock> lock{std::in_place, core.membership()};
  PINYARD_TRY(lock->acquire());
  const std::optional<std::uint32_t> index = look_up(core.metadata(), name);
  if (!index) return std::size_t{0};
  const Ring ring{core.metadata(), *index};
  const bool has_receiver = has_live_member(core.membership(), ring.receivers());
  const bool is_inbox = ring.use().kind() != UseKind::named;
  if (has_receiver || (!is_inbox && has_live_member(core.membership(), ring.channel().senders))) {
    return fail(Errc::busy, "the channel ", Quoted{name}, " has a live ",
                has_receiver ? "receiver" : "sender");
  }
  if (!is_inbox) ring.channel().use.store(ring.use().as(UseKind::ending).word());
  lock.reset();
  return is_inbox ? end_inbox_without_receiver(core, ring)
                  : free_messages(core, *index, ring.use());
}

}  // namespace

Result<void> check_channel_name(std::string_view name) noexcept {
  if (!name.empty() && name.size() <= longest_channel_name) return {};
  return fail(Errc::invalid, "a channel's name has 1 to ", longest_channel_name, " bytes; ",
              Quoted{name}, " has ", name.size());
}

Result<std::uint32_t> find_channel(PoolLock& lock, std::string_view name) noexcept {
  if (const std::optional<std::uint32_t> index = look_up(lock.metadata(), name)) return *index;
  if (index_in_inbox_name(lock.metadata(), name)) return inbox_ended();
  Result<std::uint32_t> index = take_channel(lock);
  PINYARD_TRY(index);
  const Ring ring{lock.metadata(), *index};
  start_use(ring, next_use(ring, UseKind::named), name);
  return index;
}

Result<std::uint32_t> make_inbox(PoolLock& lock) noexcept {
  Result<std::uint32_t> index = take_channel(lock);
  PINYARD_TRY(index);
  const Ring ring{lock.metadata(), *index};
  const ChannelUse use = next_use(ring, UseKind::inbox);
  const InboxName name = inbox_name(lock.metadata(), *index, use);
  start_use(ring, use, {name.data(), name.size()});
  return index;
}

// A receiver sets its bit and then changes the word, so either we see it or it sees the end. After
// a death in here, release_channels() finishes.
std::size_t end_inbox_without_receiver(Core& core, const Ring& ring) noexcept {
  if (ring.use().kind() != UseKind::inbox) return 0;
  for (std::uint64_t word = ring.channel().use.load(); ChannelUse{word} == ring.use();) {
    if (has_live_member(core.membership(), ring.receivers())) break;
    if (ring.channel().use.compare_exchange_strong(word, ring.use().as(UseKind::ending).word())) {
      return free_messages(core, ring.index(), ring.use());
    }
  }
  return 0;
}

Error inbox_ended() noexcept {
  return Error::literal(Errc::gone, "the inbox has ended: its last receiver has closed or died");
}

bool has_live_member(const Membership& self, const MemberBits& side) noexcept {
  return has_member(side, self.id) || count_live(self.metadata, side, 1, [&](Serial serial) {
                                        return self.is_alive(serial);
                                      }) != 0;
}

void EndMark::set() {
  const MemberId id = core_.membership().id;
  const Lock lock{core_.ends.mutex};
  ++core_.ends.counts[{&side_, ring_.use().generation()}];
  side_[id / 64].fetch_or(std::uint64_t{1} << id % 64);
  is_set_ = true;
}

bool EndMark::clear() noexcept {
  if (!std::exchange(is_set_, false)) return false;
  const MemberId id = core_.membership().id;
  const CriticalSection section;
  const Lock lock{core_.ends.mutex};
  const auto count = core_.ends.counts.find({&side_, ring_.use().generation()});
  if (--count->second != 0) return false;
  core_.ends.counts.erase(count);
  // In a later use of the channel, the bit is that of other ends.
  if (ChannelUse{ring_.channel().use.load()}.generation() == ring_.use().generation()) {
    side_[id / 64].fetch_and(~(std::uint64_t{1} << id % 64));
  }
  return true;
}

}  // namespace pinyard::pool

namespace pinyard {

Result<std::size_t> Pool::remove_channel(std::string_view channel) noexcept {
  PINYARD_TRY(pool::check_usable(core_, "Pool"));
  PINYARD_TRY(pool::check_channel_name(channel));
  return guarded([&] { return pool::remove_channel(pool::core_of(*core_), channel); });
}

}  // namespace pinyard
