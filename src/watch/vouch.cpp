// A range that the caller vouches for is owned as a pool's is, by an owner with nothing to do.
#include <sys/mman.h>

#include <pinyard/watch.hpp>

#include "base/lifetime.hpp"
#include "os/exit.hpp"
#include "watch/owner.hpp"
#include "watch/state.hpp"

namespace pinyard {
namespace {

struct VouchingOwner final : watch::RangeOwner {
  void pinned(Range /*pages*/) noexcept override {}
  void unpinned(Range /*pages*/) noexcept override {}
};

}  // namespace

Result<Vouch> vouch_for(Buffer buffer) noexcept {
  if (buffer.memory() != Memory::host && buffer.memory() != Memory::mmio) {
    return fail(Errc::invalid, "GPU memory needs no vouching: its driver tells when it is freed");
  }
  const Result<Range> bytes = checked_range(buffer);
  PINYARD_TRY(bytes);
  const Range pages = bytes->rounded_out(os::page_size());
  const auto refusal = [&](const Error& cause) {
    return with_context(cause, "cannot vouch for ", Size{bytes->size()}, " at ", Hex{bytes->begin});
  };
  if (!pages.contains(*bytes) ||
      watch::kernel(SYS_msync, pages.begin, pages.size(), MS_ASYNC) == -ENOMEM) {
    return refusal(Error::literal(Errc::invalid, "some of it is not mapped"));
  }
  if (const Result<void> owned = watch::own(pages, immortal<VouchingOwner>()); !owned) {
    return refusal(owned.error());
  }
  return Vouch{{pages.begin, pages.end, os::process_generation()}};
}

void Vouch::reset() noexcept {
  const Pages ended = std::exchange(pages_, {});
  if (ended.begin == ended.end || ended.process != os::process_generation()) return;
  if (os::ExitCheck::in_signal_handler()) return;
  const Range pages{ended.begin, ended.end};
  const CancelDeferred deferred;
  watch::disown(pages);
  // Unlike a pool's, these pages stay mapped, and their calls should wait for the reader no more.
  watch::State& state = *watch::State::existing();
  state.delivery.edit([&] {
    state.userfault.unwatch_if_ours(pages);
    state.events.report({pages});  // a miss may have had them watched since disown()
  });
}

}  // namespace pinyard
