#include "cache/miss.hpp"

#include <algorithm>
#include <utility>

#include "base/failure.hpp"
#include "base/log.hpp"
#include "cache/cache_list.hpp"
#include "cache/gpu.hpp"
#include "cache/handlers.hpp"
#include "cache/mapped_files.hpp"
#include "os/pages.hpp"
#include "watch/watch.hpp"

namespace pinyard::cache {
namespace {

using ranges::Entry;
using ranges::Retention;
using ranges::Usage;
namespace traits = detail::traits;

constexpr Retention retention_for(Keep keep) noexcept {
  switch (keep) {
    case Keep::cached: return Retention::evictable;
    case Keep::persistent: return Retention::permanent;
    case Keep::while_held: return Retention::while_held;
    case Keep::bypass: break;
  }
  return Retention::unlisted;
}

// Grows `plan` to include `neighbour`, which overlaps it, and says whether it grew. It refuses to
// more than double: an entry is then registered again only O(log n) times, where merging with
// everything would be quadratic.
bool absorb(Extent& plan, const Extent& neighbour, std::size_t max_bytes) noexcept {
  const Range joined = plan.range.hull(neighbour.range);
  const std::size_t growth = joined.size() - plan.range.size();
  if (plan.includes(neighbour) || growth > plan.range.size() ||
      (growth > 0 && joined.size() > max_bytes)) {
    return false;
  }
  plan = {joined, plan.access | neighbour.access};
  return true;
}

bool is_of_kind(const Entry& entry, std::uint64_t kind, std::uint64_t stamp) noexcept {
  return ((ranges::state_of(entry) ^ kind) & (traits::kind_mask | traits::exposed_mask)) == 0 &&
         ranges::cold(entry).stamp == stamp;
}

Extent extent_of(const Entry& entry) noexcept {
  return {ranges::range_of(entry), traits::access_in(ranges::state_of(entry))};
}

// Evicting costs a heavy fence, so a large cache frees a little more than it needs.
Usage in_a_batch(Usage goal, Usage present) noexcept {
  constexpr std::size_t largest_batch = 64;
  return {std::max(goal.entries, std::min(present.entries / 16, largest_batch)), goal.bytes};
}

}  // namespace

Miss::Miss(Core& core, const Request& request, bool current) noexcept
    : core_(core),
      request_(request),
      kind_(request.kind | core.exposure_of(request.access)),
      current_(current),
      may_widen_(current && request.keep != Keep::bypass && !core.limits_.registrar.exclusive) {}

Result<ranges::Hold> Miss::serve() {
  if (request_.pages.size() > core_.limits_.entry_bytes) {
    return request_.refusal(core_.limits_.too_large());
  }
  // Pages that go during the pin may have been a merged neighbour's. If the request's own keep
  // going, the caller is unmapping them, and gets a registration that says so.
  for (int retries_left = 2;;) {
    PINYARD_TRY(reserve());
    if (hold_) {
      return std::move(hold_);
    }
    if (const Result<void> pinned = pin(); !pinned) {
      Edit(core_).cancel(*entry_);
      PINYARD_TRY(prepare_retry(pinned.error()));
      continue;
    }
    publish();
    if (!ranges::is_stale(hold_.entry()) || retries_left-- == 0) {
      return std::move(hold_);
    }
    hold_.reset();
    may_widen_ = false;
  }
}

Result<ranges::Hold> Miss::serve_after(const FirstTry& earlier) {
  counted_ = true;
  disposals_seen_ = earlier.disposals_seen;
  plan_ = asked();
  if (earlier.failure != nullptr) PINYARD_TRY(prepare_retry(*earlier.failure));
  return serve();
}

// Ends with `hold_` on an entry that serves after all, or with `entry_` reserved for `plan_`.
Result<void> Miss::reserve() {
  for (;;) {
    Edit edit(core_);
    if (core_.closed_) return request_.invalid("the cache is closed");
    if (edit.frozen()) return checkpoints::frozen_error();
    edit.collect_retired();
    plan_ = asked();
    alone_ = !request_.on_gpu() && edit.is_clear(plan_.range);
    if (!alone_ || core_.limits_.registrar.exclusive) {
      if (find_after_all(edit)) return {};
      if (core_.limits_.registrar.exclusive) evict_overlapping(edit);
      if (may_widen_) widen(edit);
    }
    const Room room = fits_at_once(edit) ? Room::ready : make_room(edit);
    if (room == Room::ready) {
      entry_ = &edit.reserve(plan_.range, kind_ | traits::of(plan_.access), request_.stamp);
      publications_seen_ = edit.publications();
      disposals_seen_ = edit.disposals();
      core_.counts_.misses += std::exchange(counted_, true) ? 0U : 1U;
      return {};
    }
    if (room == Room::none && !widened()) {
      return request_.refusal(core_.limits_.shortage(edit.usage(), plan_.range.size()));
    }
    may_widen_ = may_widen_ && room != Room::none;
  }
}

bool Miss::find_after_all(Edit& edit) noexcept {
  if (!current_ || request_.keep == Keep::bypass) return false;
  hold_ = edit.find(request_.query());
  if (hold_) edit.prolong(hold_.entry(), retention_for(request_.keep), traits::of(request_.keep));
  return static_cast<bool>(hold_);
}

// Held entries cannot be evicted. If one overlaps, pin() may still refuse the range.
void Miss::evict_overlapping(Edit& edit) noexcept {
  const Usage before = edit.leaving();
  edit.evict_all(request_.pages);
  core_.counts_.evictions += (edit.leaving() - before).entries;
}

void Miss::widen(Edit& edit) noexcept {
  const Limits& limits = core_.limits_;
  // A framework keeps many tensors in one allocation, and a peer may reach only those asked for.
  const bool exposed = (kind_ & traits::exposed_mask) != 0;
  if (request_.on_gpu() && !exposed && request_.allocation.size() <= limits.entry_bytes) {
    plan_.range = request_.allocation;
  }
  // An entry that fills most of the cache would push out all the others each time it grows.
  const std::size_t max_bytes =
      std::min({limits.entry_bytes, limits.hard.bytes / 2, limits.soft.bytes / 2});
  for (bool grew = request_.keep == Keep::cached; std::exchange(grew, false);) {
    edit.for_each(plan_.range, [&](const Entry& entry) {
      if (is_of_kind(entry, kind_, request_.stamp) &&
          ranges::retention_of(entry) == Retention::evictable) {
        grew |= absorb(plan_, extent_of(entry), max_bytes);
      }
    });
  }
}

bool Miss::fits_at_once(const Edit& edit) const noexcept {
  const Usage wanted = edit.usage() + Usage{1, plan_.range.size()};
  const Limits& limits = core_.limits_;
  return limits.both.covers(wanted) && !limits.registrar.exclusive;
}

Miss::Room Miss::make_room(Edit& edit) noexcept {
  const Limits& limits = core_.limits_;
  const Usage need{1, plan_.range.size()};
  if (!limits.hard.covers(need)) {
    return Room::none;
  }
  core_.evict_for(edit, need, request_.on_gpu());
  if (edit.will_dispose()) {
    return Room::ask_again;
  }
  const bool fits = limits.hard.covers(edit.usage() + need);
  if (patient_ && !edit.leaving().none() && (!fits || limits.registrar.exclusive)) {
    patient_ = edit.await_disposal();
    return Room::ask_again;
  }
  if (patient_ && limits.registrar.exclusive && edit.is_changing(plan_.range)) {
    patient_ = edit.await_unchanging(plan_.range);
    return Room::ask_again;
  }
  return fits ? Room::ready : Room::none;
}

void Core::evict_for(Edit& edit, Usage need, bool on_gpu) noexcept {
  const Usage wanted = edit.usage() - edit.leaving() + need;
  if (const Usage excess = wanted - limits_.hard; !excess.none()) {
    evict(edit, in_a_batch(excess, wanted));
    return;
  }
  const std::size_t gpu_bytes =
      gpu_bytes_.load(std::memory_order_relaxed) + (on_gpu ? need.bytes : 0);
  const Usage excess = wanted - Usage{0, gpu_bytes} - limits_.soft;
  if (excess.none()) {
    return;
  }
  if (misses_until_sweep_ > 0) {
    --misses_until_sweep_;
    return;
  }
  const ranges::Match helpful{excess.entries == 0 ? traits::on_gpu : 0, 0};
  if (!evict(edit, in_a_batch(excess, wanted), helpful).covers(excess)) {
    // The rest is held. Sweeping it again on each miss would be quadratic.
    misses_until_sweep_ = (edit.usage() - edit.leaving()).entries / 8;
  }
}

Result<void> Miss::pin() noexcept {
  watched_ = current_;
  in_pool_ = false;
  return guarded([&]() -> Result<void> {
    if (!request_.on_gpu()) {
      return pin_host();
    }
    PINYARD_TRY(prepare_for_dma(request_));
    return call_registrar();
  });
}

Result<void> Miss::pin_host() {
  const Range pages = pages_of(plan_.range);
  const watch::Coverage coverage = cover(pages);
  if (coverage.cover == watch::Cover::unmapped) {
    return fail(Errc::invalid, "some of it is not mapped");
  }
  if (!coverage.cacheable()) {
    if (widened()) {
      return fail(Errc::unsupported, coverage.reason);  // what is not kept should be small
    }
    watched_ = false;
    log::write(log::Level::info, "cache ", Quoted{core_.name_}, " does not keep ",
               Size{pages.size()}, " at ", Hex{pages.begin}, ": ", coverage.reason);
  }
  // UringBuffers pins in this way, and recent kernels charge each of its rings for the huge pages.
  const bool may_be_cloned = request_.keep == Keep::bypass && core_.limits_.registrar.local_only &&
                             pages.size() >= os::huge_page_size();
  const bool collapse = !may_be_cloned || !os::memlock_limit_applies();
  const Result<bool> in_pool = watch::pinning(pages, core_.watch_, collapse);
  PINYARD_TRY(in_pool);
  in_pool_ = *in_pool;
  Result<void> pinned = call_registrar();
  if (!pinned && in_pool_) {
    watch::unpinned(pages);
  }
  return pinned;
}

watch::Coverage Miss::cover(Range pages) noexcept {
  const unsigned single_uses = core_.single_uses_.load(std::memory_order_relaxed);
  if (single_uses >= Core::single_uses_before_deferring && request_.keep == Keep::cached)
      [[unlikely]] {
    if (watch::was_deferred(pages)) {
      core_.single_uses_.store(0, std::memory_order_relaxed);
    } else if (!widened() && watch::defer_watching(pages, core_.watch_)) {
      return {watch::Cover::unwatched, "recent buffers were unmapped after one use"};
    }
  }
  return watch::cover(pages, core_.watch_);
}

Result<void> Miss::call_registrar() noexcept {
  const std::uint64_t kind = request_.kind;
  const PinRequest request{Buffer(traits::memory_in(kind), plan_.range.begin, plan_.range.size(),
                                  traits::device_in(kind)),
                           plan_.access, (kind & traits::relaxed) == 0,
                           static_cast<std::uint32_t>(kind >> traits::tag_shift)};
  return core_.pin(request, *entry_);
}

void Miss::publish() noexcept {
  if (request_.on_gpu()) {
    core_.gpu_bytes_.fetch_add(plan_.range.size(), std::memory_order_relaxed);
  }
  if (!core_.has_pinned_.load(std::memory_order_relaxed) && !core_.has_pinned_.exchange(true)) {
    renew_handlers(core_.registrar_->driver());  // again: the first pin may have started the driver
    const RegistrarLimits& device = core_.limits_.registrar;
    core_.allows_plain_misses_.store(device.keep_idle && !device.exclusive);
  }
  const Retention retention = watched_ ? retention_for(request_.keep) : Retention::unlisted;
  Edit edit(core_);
  core_.counts_.unwatched += !watched_ && request_.keep != Keep::bypass ? 1U : 0U;
  const bool still_alone = alone_ && edit.publications() == publications_seen_;
  if (!still_alone && retention != Retention::unlisted && !ranges::is_stale(*entry_)) {
    Core::supersede(edit, *entry_, retention);
  }
  ranges::set_state(*entry_, traits::of(request_.keep) | (in_pool_ ? traits::in_pool : 0));
  hold_ = edit.publish(*entry_, retention);
}

void Core::supersede(Edit& edit, const Entry& fresh, Retention retention) noexcept {
  edit.for_each(ranges::range_of(fresh), [&](Entry& old) {
    if (is_of_kind(old, ranges::state_of(fresh), ranges::cold(fresh).stamp) &&
        ranges::retention_of(old) <= retention && extent_of(fresh).includes(extent_of(old))) {
      edit.retire(old);
    }
  });
  edit.collect_retired();
}

Result<void> Miss::prepare_retry(const Error& error) noexcept {
  if (widened()) {
    may_widen_ = false;
    return {};
  }
  // The goal doubles, so this many rounds empty any cache; more would only chase other threads.
  constexpr unsigned max_shortages = 64;
  if (error.code() == Errc::exhausted && shortages_ < max_shortages) {
    const std::size_t entries = std::size_t{1} << shortages_++;
    if (core_.free_entries(entries) || Edit(core_).disposals() != disposals_seen_ ||
        make_room_in_same_name(core_, entries)) {
      return {};
    }
  }
  return request_.refusal(blame_mapped_file(error, request_.pages));
}

}  // namespace pinyard::cache
