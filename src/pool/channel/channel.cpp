#include "pool/channel/channel.hpp"

#include <algorithm>
#include <bit>

#include "base/failure.hpp"

namespace pinyard::pool {
namespace {

bool is_named(const Channel& channel, std::string_view name) noexcept {
  return channel.name_size.get() == name.size() &&
         std::equal(name.begin(), name.end(), channel.name.begin(),
                    [](char wanted, const Field<char>& stored) { return stored.get() == wanted; });
}

// The size comes last, so a death in here leaves a channel without a name.
void rename_channel(Channel& channel, std::string_view name) noexcept {
  channel.name_size.set(0);
  channel.had_sender.set(0);
  for (std::size_t index = 0; index < name.size(); ++index) channel.name[index].set(name[index]);
  channel.name_size.set(static_cast<std::uint8_t>(name.size()));
}

bool is_disused(const Membership& membership, const Ring& ring) noexcept {
  return !membership.is_alive(ring.channel().receiver.get()) &&
         count_live_senders(membership.metadata, membership.file, ring.channel(), 1) == 0 &&
         ring.empty();
}

}  // namespace

Result<void> check_channel_name(std::string_view name) noexcept {
  if (!name.empty() && name.size() <= longest_channel_name) return {};
  return fail(Errc::invalid, "a channel's name has 1 to ", longest_channel_name, " bytes; ",
              Quoted{name}, " has ", name.size());
}

Result<std::uint32_t> find_channel(PoolLock& lock, std::string_view name) noexcept {
  const Metadata& metadata = lock.metadata();
  const auto used = static_cast<std::uint32_t>(metadata.channels().size());
  for (std::uint32_t index = 0; index < used; ++index) {
    if (is_named(metadata.all_channels()[index], name)) return index;
  }
  std::uint32_t index = used;
  if (used == metadata.geometry().channels) {
    index = 0;
    while (index < used && !is_disused(lock.membership(), Ring{metadata, index})) ++index;
    if (index == used) {
      return fail(Errc::exhausted, "all ", used,
                  " channels of the pool are in use; it has one for ",
                  "each 128 KiB of its size, from 16 to ", channel_limit);
    }
  }
  raise_high_water(metadata.header().channels_used, index + 1);
  rename_channel(metadata.all_channels()[index], name);
  return index;
}

unsigned count_live_senders(const Metadata& metadata, int file, const Channel& channel,
                            unsigned enough) noexcept {
  unsigned live = 0;
  for (std::size_t word = 0; word < channel.senders.size(); ++word) {
    // Ordered after EventCount::prepare_wait(), as a closing sender's notify() is after its write.
    for (std::uint64_t bits = channel.senders[word].load(); bits != 0; bits &= bits - 1) {
      const Member& member = metadata.all_members()[word * 64 + std::countr_zero(bits)];
      if (is_alive(file, member.serial.get()) && ++live == enough) return live;
    }
  }
  return live;
}

bool has_ended(const Membership& membership, const Ring& ring) noexcept {
  // In this order: a sender pushes before it goes.
  return ring.channel().had_sender.get() != 0 &&
         count_live_senders(membership.metadata, membership.file, ring.channel(), 1) == 0 &&
         ring.empty();
}

}  // namespace pinyard::pool
