#include "pool/recovery/late_reads.hpp"

#include <algorithm>

#include "base/deadline.hpp"
#include "os/disks.hpp"
#include "os/futex.hpp"
#include "settings/pool.hpp"

namespace pinyard::pool {
namespace {

// Member::death is the dead member's serial, and below it the millisecond at which it was first
// found dead, with a flag; or all ones once its reads are over. A word with another serial is left
// from an earlier member.
constexpr std::uint32_t reads_are_over = ~std::uint32_t{0};
constexpr std::uint32_t reads_are_counted = std::uint32_t{1} << 30;  // by the disks, all of them
constexpr std::uint32_t millisecond_mask = reads_are_counted - 1;

constexpr std::uint64_t death_word(Serial serial, std::uint32_t time) noexcept {
  return std::uint64_t{serial} << 32 | time;
}

bool has_any_bit(std::span<const Field<std::uint64_t>> words) noexcept {
  return std::ranges::any_of(words, [](const auto& word) { return word.get() != 0; });
}

std::uint32_t milliseconds_now() noexcept {
  const auto time = Deadline::Clock::now().time_since_epoch();
  return static_cast<std::uint32_t>(time / std::chrono::milliseconds{1}) & millisecond_mask;
}

}  // namespace

MemberSet with_late_reads(const Membership& self, const MemberSet& dead) noexcept {
  MemberSet late;
  const auto margin = static_cast<std::uint32_t>(settings::pool_margin_ms.get());
  std::optional<bool> idle;  // looked at once, and after the deaths
  for (MemberId id = 1; margin != 0 && id < self.metadata.members().size(); ++id) {
    if (!dead[id] || !has_any_bit(self.metadata.cards(id))) continue;
    Member& member = self.metadata.all_members()[id];
    const Serial serial = member.serial.get();
    std::uint64_t word = member.death.get();
    if (word == death_word(serial, reads_are_over)) continue;
    // The entry may have passed to a live member since the caller looked.
    if (serial == 0 || self.is_alive(serial)) continue;
    if (word >> 32 != serial) {
      // A registration may be that of a NIC or a GPU, whose work no disk counts.
      const bool counted = !has_any_bit(member.pinned_zones) && os::disks_count_all_reads();
      word = death_word(serial, milliseconds_now() | (counted ? reads_are_counted : 0));
      member.death.set(word);
    }

    const std::uint32_t age =
        (milliseconds_now() - static_cast<std::uint32_t>(word)) & millisecond_mask;
    const bool disks_decide = (word & reads_are_counted) != 0 || age >= margin / 4;
    if (disks_decide && !idle) idle = !os::disks_are_busy();
    late[id] = age < margin && !(disks_decide && idle == true);
    if (!late[id]) member.death.set(death_word(serial, reads_are_over));
  }
  return late;
}

void await_late_reads(const Membership& self, MemberSet dead) noexcept {
  // The deadline is for members in other time namespaces, and for a word that is scribbled on.
  const Deadline last{std::chrono::milliseconds{2 * settings::pool_margin_ms.get()}};
  while ((dead = with_late_reads(self, dead)).any() && !last.passed()) {
    os::sleep_for(std::chrono::milliseconds{2});
  }
}

}  // namespace pinyard::pool
