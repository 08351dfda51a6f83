#include "pool/recovery/join.hpp"

#include <unistd.h>

#include <cerrno>

#include "base/failure.hpp"
#include "pool/recovery/migration.hpp"
#include "pool/recovery/reclaim.hpp"

namespace pinyard::pool {
namespace {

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

Result<void> lock_a_serial(Membership& membership) noexcept {
  for (std::uint32_t attempt = 0; attempt <= 2 * serials_barred; ++attempt) {
    membership.serial = next_serial(membership);
    if (!membership.file || membership.liveness_lock.lock(membership.serial)) return {};
    if (errno != EAGAIN) break;
  }
  return system_failure(errno, "cannot lock the pool's file, which shows that a member is alive");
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
      for (Field<std::uint64_t>& cards : membership.metadata.cards(id)) cards.set(0);
      return true;
    }
  }
  return false;
}

}  // namespace

Result<void> join(Membership& membership, std::string_view path) {
  if (membership.file) {
    auto file =
        os::FileLock::open([&] { return open_for_locking(membership.file.get(), path, O_RDONLY); });
    PINYARD_TRY(file);
    membership.liveness_lock = std::move(*file);
  }
  PINYARD_TRY(lock_a_serial(membership));
  if (claim_entry(membership)) return {};

  PoolLock lock{membership};
  PINYARD_TRY(lock.acquire());
  reclaim_dead(lock, {});
  if (claim_entry(membership)) return {};
  PINYARD_TRY(lock.check_damage());
  return fail(Errc::exhausted, "the pool has its limit of ", member_limit - 1, " live members");
}

}  // namespace pinyard::pool
