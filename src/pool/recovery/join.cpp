#include "pool/recovery/join.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/failure.hpp"
#include "pool/recovery/sweep.hpp"

namespace pinyard::pool {
namespace {

bool is_same_file(int one, int other) noexcept {
  struct stat first {};
  struct stat second {};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// A lock belongs to an open file description, and the mapped one is shared with other processes.
Result<os::Descriptor> open_again(int file, std::string_view path) {
  Result<os::Descriptor> opened = os::reopen(file, O_RDONLY);
  if (opened) return opened;
  if (!path.empty()) {
    Result<os::Descriptor> named = os::open_file(path, O_RDONLY | O_NONBLOCK);
    if (named && is_same_file(file, named->get())) return named;
  }
  return with_context(opened.error(), "a member of a shared pool needs /proc to reopen its file");
}

Serial next_serial(const Membership& membership) noexcept {
  Header& header = membership.metadata.header();
  for (;;) {
    // After 2^31 joins the numbers come round, past any that are still in use.
    const Serial serial = (header.last_serial.fetch_add(1) + 1) & serial_mask;
    if (serial != 0 && serial != (header.lock.get() & serial_mask) &&
        std::ranges::none_of(membership.metadata.members(),
                             [&](const Member& member) { return member.serial.get() == serial; })) {
      return serial;
    }
  }
}

// A death after the compare-and-swap leaves a dead member that holds nothing.
bool claim_entry(Membership& membership) noexcept {
  for (MemberId id = 1; id < member_limit; ++id) {
    Member& member = membership.metadata.all_members()[id];
    Serial vacant = 0;
    raise_high_water(membership.metadata.header().members_used, id + 1);
    if (member.serial.get() == 0 &&
        member.serial.compare_exchange_strong(vacant, membership.serial)) {
      member.pid.set(::getpid());
      membership.id = id;
      return true;
    }
  }
  return false;
}

}  // namespace

Result<void> join(Membership& membership, std::string_view path) {
  if (membership.file >= 0) {
    auto file = os::UnsharedDescriptor::open([&] { return open_again(membership.file, path); });
    PINYARD_TRY(file);
    membership.liveness_lock = std::move(*file);
  }
  membership.serial = next_serial(membership);
  struct flock claim = byte_lock(F_RDLCK, membership.serial);
  if (membership.liveness_lock &&
      ::fcntl(membership.liveness_lock.get(), F_OFD_SETLK, &claim) != 0) {
    return system_failure(errno, "cannot lock the pool's file, which shows that a member is alive");
  }
  if (claim_entry(membership)) return {};

  PoolLock lock{membership};
  PINYARD_TRY(lock.acquire());
  reclaim_dead(lock, {});
  if (claim_entry(membership)) return {};
  PINYARD_TRY(lock.check_damage());
  return fail(Errc::exhausted, "the pool has its limit of ", member_limit - 1, " live members");
}

}  // namespace pinyard::pool
