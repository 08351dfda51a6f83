#include "pool/alloc/pressure.hpp"

#include "base/failure.hpp"
#include "pool/recovery/census.hpp"
#include "pool/recovery/late_reads.hpp"

namespace pinyard::pool {
namespace {

// A probe is a system call whose cost grows with the number of members.
constexpr std::size_t members_always_probed = 16;
constexpr std::chrono::microseconds time_for_a_probe{25};

constexpr unsigned revocations_in_a_row = 16;

// A census of this cost is taken at each refusal. A dearer one is paid for by the acquisitions of
// the lock since the last.
constexpr std::uint64_t cheap_census = 4096;
constexpr std::uint64_t census_cost_per_acquisition = 4;

// False if the figures are those of an earlier refusal.
bool refresh_census(const Metadata& metadata) noexcept {
  LastCensus& last = metadata.extension().last_census;
  const std::uint32_t count = metadata.header().lock_count.get();
  if (last.cost.get() != 0 && last.lock_count.get() == count) return true;
  const std::uint64_t paid = (count - last.lock_count.get()) * census_cost_per_acquisition;
  if (last.cost.get() > std::max(cheap_census, paid)) return false;
  const Census census = count_blocks(metadata);
  last.used.set(census.stats.used);
  last.in_transit.set(census.stats.in_transit);
  last.cost.set(census.cost);
  last.lock_count.set(count);
  return true;
}

}  // namespace

MemberSet Pressure::find_dead(const Membership& self, MemberSet* late) noexcept {
  MemberSet dead;
  if (!self.file) return dead;
  dead[nobody] = retains_for_borrowers(self.metadata);
  const std::span<Member> members = self.metadata.members();
  std::size_t probes = members.size();
  const bool takes_turns = probes > members_always_probed + 1;
  if (takes_turns) {
    const auto pause = Deadline::Clock::now() - probed_at_.load();
    probes = 1 + static_cast<std::size_t>(pause / time_for_a_probe);
  }
  MemberId id = last_probed_.load(std::memory_order_relaxed);
  for (std::size_t step = 1; step < members.size() && probes > 0; ++step) {
    id = id + 1 < members.size() ? id + 1 : 1;
    if (members[id].serial.get() == 0) continue;
    dead[id] = is_dead(self, id);
    --probes;
  }
  last_probed_.store(id, std::memory_order_relaxed);
  if (takes_turns) probed_at_.store(Deadline::Clock::now());
  const MemberSet kept = dead.any() ? with_late_reads(self, dead) : MemberSet{};
  if (late != nullptr) *late = kept;
  return dead & ~kept;
}

bool Pressure::may_revoke(std::size_t size) noexcept {
  if (std::exchange(size_, size) != size) revocations_ = 0;
  if (revocations_ < revocations_in_a_row) {
    ++revocations_;
    return true;
  }
  const auto now = Deadline::Clock::now();
  if (now - revoked_at_ < revocation_interval) return false;
  revoked_at_ = now;
  return true;
}

bool deserves_headroom(const Metadata& metadata, std::size_t size) noexcept {
  const LastCensus& census = metadata.extension().last_census;
  return metadata.header().headroom.get() != 0 && refresh_census(metadata) &&
         census.cost.get() <= cheap_census &&
         census.used.get() + size <= metadata.geometry().bytes(metadata.room());
}

Error refusal(PoolLock& lock, Errc code, std::size_t size, std::size_t alignment) noexcept {
  const Geometry& geometry = lock.metadata().geometry();
  const bool fresh = refresh_census(lock.metadata());
  const LastCensus& census = lock.metadata().extension().last_census;
  return fail(
      code, code == Errc::timed_out ? "the pool stayed full" : "the pool is full",
      ": it has no room for ", Size{size}, " aligned to ", Size{alignment}, ". Of its ",
      Size{geometry.bytes(lock.metadata().room())}, ", ",
      Size{geometry.bytes(lock.spans().free_units())}, " are free, and the longest free range is ",
      Size{geometry.bytes(lock.spans().longest_free())},
      fresh ? ". Blocks have " : ". At an earlier refusal, blocks had ", Size{census.used.get()},
      ", with ", Size{census.in_transit.get()},
      " in transit (sent or given, and not taken); any rest is rounding and partly used slabs. ",
      describe_fullest_channels(lock.metadata(), fresh ? 1 << 16 : 64).view(),
      "Free or receive some blocks, or create it larger");
}

}  // namespace pinyard::pool
