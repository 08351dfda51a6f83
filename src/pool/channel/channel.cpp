#include "pool/channel/channel.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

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
  channel.senders_opened.set(0);
  channel.shared_receivers.set(0);
  channel.has_many_takers.set(0);
  channel.dropped.set(0);
  for (std::size_t index = 0; index < name.size(); ++index) channel.name[index].set(name[index]);
  channel.name_size.set(static_cast<std::uint8_t>(name.size()));
}

bool is_disused(const Membership& membership, const Ring& ring) noexcept {
  return !has_live_receiver(membership.file.get(), ring) &&
         count_live_senders(membership.metadata, membership.file.get(), ring.channel(), 1) == 0 &&
         ring.empty();
}

// Far above the serials. Every other byte is left out, as the kernel joins locks that touch, and
// would then need memory to part them.
struct flock shared_receiver_bytes(short type, const Ring& ring, off_t first,
                                   off_t count) noexcept {
  const off_t start = (off_t{1} << 48) + (off_t{ring.index()} << 33) + 2 * first;
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = 2 * count - 1};
}

}  // namespace

Result<void> check_channel_name(std::string_view name) noexcept {
  if (!name.empty() && name.size() <= longest_channel_name) return {};
  return fail(Errc::invalid, "a channel's name has 1 to ", longest_channel_name, " bytes; ",
              Quoted{name}, " has ", name.size());
}

Result<std::uint32_t> find_channel(PoolLock& lock, std::string_view name) noexcept {
  const Metadata& metadata = lock.metadata();
  const auto used = metadata.channels_used();
  for (std::uint32_t index = 0; index < used; ++index) {
    if (is_named(metadata.channel(index), name)) return index;
  }
  std::uint32_t index = used;
  if (used == std::min(metadata.geometry().channels, first_channels)) {
    index = 0;
    while (index < used && !is_disused(lock.membership(), Ring{metadata, index})) ++index;
    if (index == used) {
      return fail(Errc::exhausted, "all ", used,
                  " channels of the pool are in use; it has one for ",
                  "each 128 KiB of its size, from 16 to ", first_channels);
    }
  }
  raise_high_water(metadata.header().channels_used, index + 1);
  rename_channel(metadata.channel(index), name);
  return index;
}

unsigned count_live_senders(const Metadata& metadata, int file, const Channel& channel,
                            unsigned enough) noexcept {
  unsigned live = 0;
  for (std::size_t word = 0; word < channel.senders.size(); ++word) {
    for (std::uint64_t bits = channel.senders[word].load(); bits != 0; bits &= bits - 1) {
      const Member& member = metadata.all_members()[word * 64 + std::countr_zero(bits)];
      if (is_alive(file, member.serial.get()) && ++live == enough) return live;
    }
  }
  return live;
}

bool has_live_receiver(int file, const Ring& ring) noexcept {
  return is_alive(file, ring.channel().receiver.get()) || SharedReceiverMark::any(file, ring);
}

SharedReceiverMark::~SharedReceiverMark() {
  if (!is_set_) return;
  (void)change_lock(F_UNLCK);
  ring_.channel().shared_receivers.fetch_sub(1);
}

// A death leaves the count too high, which only costs any() its system call.
Result<void> SharedReceiverMark::set() noexcept {
  number_ = ring_.channel().shared_receivers_opened.fetch_add(1);
  if (!change_lock(F_RDLCK)) {
    return system_failure(errno, "cannot lock the pool's file, which shows a shared receiver");
  }
  ring_.channel().shared_receivers.fetch_add(1);
  is_set_ = true;
  return {};
}

bool SharedReceiverMark::any(int file, const Ring& ring) noexcept {
  if (ring.channel().shared_receivers.get() == 0) return false;
  struct flock probe = shared_receiver_bytes(F_WRLCK, ring, 0, off_t{1} << 32);
  return file < 0 || ::fcntl(file, F_OFD_GETLK, &probe) != 0 || probe.l_type != F_UNLCK;
}

bool SharedReceiverMark::change_lock(short type) const noexcept {
  struct flock byte = shared_receiver_bytes(type, ring_, number_, 1);
  return !membership_.liveness_lock ||
         ::fcntl(membership_.liveness_lock.get(), F_OFD_SETLK, &byte) == 0;
}

}  // namespace pinyard::pool
