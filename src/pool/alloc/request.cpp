#include "pool/alloc/request.hpp"

#include <algorithm>

#include "pool/alloc/dropping.hpp"
#include "pool/alloc/free.hpp"
#include "pool/member/thread_slots.hpp"
#include "pool/recovery/late_reads.hpp"
#include "pool/recovery/sweep.hpp"

namespace pinyard::pool {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t refill_batch = 64;
constexpr std::size_t pending_batch = 16;

// The slabs of all threads are taken back whenever the space in use has doubled, and grown by this
// much besides. That finds the blocks that others freed there, and that their owners do not need.
constexpr std::size_t growth_between_sweeps = std::size_t{64} << 20;

constexpr std::size_t growth_between_probes = MiB;

// A class gets slabs of full length while this much is free, or once it has so many of them.
constexpr std::size_t roomy = std::size_t{32} << 20;
constexpr Unit full_slabs_to_earn = 8;

// Room is scarce with less than this free, if half of the pool is in use, or a quarter and threads
// own much of that. A thread then gets slabs only for a class that it has often asked for of late.
constexpr std::size_t scarce = std::size_t{4} << 20;
constexpr std::ptrdiff_t requests_of_a_hot_class = 8;

constexpr std::size_t small_block = std::size_t{64} << 10;

// In a full pool a thread owns few slabs of a class, so that giving them up stays cheap.
constexpr std::size_t slabs_owned_when_full = 8;

}  // namespace

Request::Request(Core& core, LocalCache* cache, std::size_t size, std::size_t alignment) noexcept
    : core_(core),
      metadata_(core.metadata()),
      cache_(cache),
      size_(size),
      alignment_(std::max(alignment, detail::block_grain)),
      state_(State::held(core.membership().id, size, alignment_)) {
  // The class of a multiple of the alignment is such a multiple too.
  const std::size_t padded = align_up(size, alignment_);
  if (metadata_.geometry().heap == Heap::slab && padded <= detail::largest_class_size &&
      alignment_ <= std::size_t{1} << slab_unit_shift) {
    size_class_ = detail::size_class_of(padded);
  }
}

bool Request::from_own_slabs() noexcept {
  if (!has_slab_list()) return false;
  if (cache_->classes[size_class_].count == 0) refill();
  allocation_ = {&core_, {}, size_, cache_->classes[size_class_].origin};
  return cache_->pop(size_class_, state_, allocation_.raw);
}

Result<detail::Allocation> Request::run() noexcept { return attempt(Errc::exhausted); }

Result<detail::Allocation> Request::run_until(const Deadline& deadline) noexcept {
  deadline_ = &deadline;
  saw_everything_ = true;
  return attempt(Errc::timed_out);
}

// Dead members are looked for before the pool grows, and again before it refuses. That takes system
// calls, and so is not done under the lock.
Result<detail::Allocation> Request::attempt(Errc when_full) noexcept {
  if (from_own_slabs()) return allocation_;
  MemberSet late;
  bool may_drop = core_.ends.has_dropping_sender;
  bool drops = false;
  for (int turn = 0;; ++turn) {
    if (std::exchange(drops, false)) may_drop = drop_for_room(core_, size_);
    MemberSet dead;
    const bool probes = turn == 1 || (turn == 0 && would_grow());
    if (probes) dead = core_.pressure.find_dead(core_.membership(), &late);
    if (turn == 2) await_late_reads(core_.membership(), dead = std::exchange(late, {}));
    PoolLock lock{core_.membership()};
    const Result<bool> locked = acquire_or_rescan(lock);
    PINYARD_TRY(locked);
    if (!*locked) break;
    if (turn == 2 || (probes && dead.any())) reclaim_dead(lock, {}, dead);
    if (from_pool(lock) || (turn != 0 && from_headroom(lock))) {
      core_.pressure.note_success(size_);
      note_growth(probes);
      break;
    }
    PINYARD_TRY(lock.check_damage());
    if (turn == 1 && may_drop) {
      drops = true;  // once the lock is let go, and then this turn is taken again
      turn = 0;
      continue;
    }
    // A caller that waits looks again soon; any other waits here.
    if (turn != 0 && (late.none() || deadline_ != nullptr)) {
      saw_everything_ = saw_everything_ && late.none();
      return refusal(lock, when_full, size_, alignment_);
    }
  }
  core_.collapser().offer(Range::of(allocation_.raw.address, size_));
  return allocation_;
}

// False if the holder seems stopped, and a search of all the thread's slabs has found a block.
Result<bool> Request::acquire_or_rescan(PoolLock& lock) noexcept {
  if (lock.try_acquire() ||
      lock.acquire_within(deadline_ != nullptr && deadline_->passed() ? 0ms : 2ms))
    return true;
  if (has_slab_list()) slab_list().rewind();
  if (from_own_slabs()) return false;
  if (deadline_ == nullptr) {
    PINYARD_TRY(lock.acquire());
    return true;
  }
  // The caller looks for an interrupt between attempts.
  const auto locked =
      lock.acquire_until(Deadline{std::min<std::chrono::nanoseconds>(deadline_->left(), 250ms)});
  saw_everything_ = saw_everything_ && locked;
  PINYARD_TRY(locked);
  return true;
}

// Each step costs more, or disturbs more, than the one before.
bool Request::from_pool(PoolLock& lock) noexcept {
  if (has_doubled()) {
    Header& header = metadata_.header();
    if (header.units_owned.get() > header.units_in_use.get() / 8) take_back_all_slabs(lock, cache_);
    header.units_after_sweep.set(header.units_in_use.get());
  }
  settle_pending(lock, pending_batch);
  open_slot(lock);
  judge_scarcity(lock);
  do {
    if (from_spans(lock)) return true;
  } while (settle_pending(lock, pending_batch));
  return from_slabs_of_threads(lock);
}

bool Request::from_headroom(PoolLock& lock) noexcept {
  if (!deserves_headroom(metadata_, size_)) return false;
  uses_headroom_ = saves_room_ = true;
  const bool found = from_spans(lock);
  uses_headroom_ = false;
  return found;
}

bool Request::from_slabs_of_threads(PoolLock& lock) noexcept {
  const Field<Unit>& owned = metadata_.header().units_owned;
  const std::size_t at_best = std::size_t{owned.get()} + lock.spans().free_units();
  if (owned.get() == 0 || (!has_class() && at_best < metadata_.geometry().units_for(size_)))
    return false;
  if (give_up_slabs(lock, cache_) && from_spans(lock)) return true;
  if (owned.get() == 0) return false;
  if (!core_.pressure.may_revoke(size_)) return saw_everything_ = false;
  saw_everything_ = revoke_slabs(lock, cache_ != nullptr ? cache_->slot : nullptr);
  return from_spans(lock);
}

bool Request::from_spans(PoolLock& lock) noexcept {
  if (!has_class()) return as_exact_span(lock);
  Slabs slabs{lock.spans()};
  std::optional<Span> slab = slabs.first_partial(size_class_);
  if (!slab && !prefers_exact_span(lock.spans())) slab = carve_slab(lock.spans());
  return slab ? from_slab(lock, *slab) : as_exact_span(lock);
}

// The slab has no owner, and a free block.
bool Request::from_slab(PoolLock& lock, const Span& slab) noexcept {
  Slabs slabs{lock.spans()};
  metadata_.mark_card(state_.member(), metadata_.geometry().card_of_unit(slab.start));
  bool found = false;
  if (may_own(lock.spans())) {
    slabs.own(slab, cache_->owner);
    slab_list().add({{metadata_.first_word(slab), core_.base() + metadata_.offset(slab)},
                     slab.start,
                     slab.blocks()});
    cache_->entry->owned_bytes += slab.blocks() * metadata_.block_size(slab);
    found = from_own_slabs();
  } else {
    found = claim_in(slab);
    slabs.settle(slab);
  }
  if (!found) lock.spans().note_damage();
  return found;
}

bool Request::as_exact_span(PoolLock& lock) noexcept {
  const auto length = static_cast<Unit>(metadata_.geometry().units_for(size_));
  const std::optional<Span> span = lock.spans().carve({.length = length,
                                                       .alignment = alignment_,
                                                       .base = core_.base(),
                                                       .uses_headroom = uses_headroom_,
                                                       .spares_gaps = spares_gaps()});
  if (!span) return false;
  metadata_.mark_card(state_.member(), metadata_.geometry().card_of_unit(span->start));
  if (claim_in(*span)) return true;
  lock.spans().note_damage();
  return false;
}

// Only a holder of the lock takes blocks from a span that has no owner.
bool Request::claim_in(const Span& span) noexcept {
  std::uintptr_t address = core_.base() + metadata_.offset(span);
  for (StateWord& word : metadata_.words(span)) {
    if (load_state(word).is_free()) {
      store_state(word, state_);
      allocation_ = {&core_, {&word, address}, size_, Core::uncached_origin};
      core_.count_blocks(cache_, 1);
      return true;
    }
    address += metadata_.block_size(span);
  }
  return false;
}

void Request::open_slot(PoolLock& lock) noexcept {
  if (!has_class() || cache_ == nullptr || is_open(*cache_->slot)) return;
  std::size_t& pause = cache_->entry->slot_search_pause;
  if (cache_->owner != 0) {
    give_up_slabs(lock, cache_);
    cache_->slot->closed.store(0, std::memory_order_relaxed);
  } else if (pause != 0) {
    --pause;
  } else if (!find_slot(core_, *cache_)) {
    pause = metadata_.geometry().slots;  // spreads the cost of the search
  }
}

void Request::judge_scarcity(PoolLock& lock) noexcept {
  const Geometry& geometry = metadata_.geometry();
  const Unit free = lock.spans().free_units();
  const bool much_is_owned = metadata_.header().units_owned.get() >= geometry.units / 16;
  saves_room_ =
      geometry.bytes(free) < scarce && free < geometry.units / 4 * (much_is_owned ? 3 : 2);
  if (!saves_room_ || !has_slab_list()) return;
  auto& recent = cache_->entry->recent_classes;
  const auto number = static_cast<std::uint8_t>(size_class_ + 1);
  recent[cache_->entry->recent_count++ % recent.size()] = number;
  saves_room_ = std::ranges::count(recent, number) < requests_of_a_hot_class;
  // Idle slabs that come back only when the pool is full are too scattered to make a long range.
  if (saves_room_ && much_is_owned) give_up_slabs(lock, cache_);
}

void Request::refill() noexcept {
  const CriticalSection changes_counts;
  const Shape& shape = shapes[size_class_];
  const std::size_t found =
      slab_list().search(shape, {cache_->stacks[size_class_].data(), refill_batch});
  detail::PoolCache::SizeClass& own = cache_->classes[size_class_];
  CacheEntry& entry = *cache_->entry;
  std::size_t& overflowed = entry.overflowed[size_class_];
  entry.idle_bytes -= (own.limit + overflowed) * shape.block_size;
  own.count = static_cast<std::uint32_t>(found);
  own.limit = std::max(own.limit, own.count);
  overflowed -= std::min(overflowed, found);
  entry.idle_bytes += (own.limit + overflowed) * shape.block_size;
  cache_->balance += own.count;
}

// A class with few blocks gets the shortest slabs, lest their free ends fill a small pool.
std::optional<Span> Request::carve_slab(Spans& spans) const noexcept {
  const Geometry& geometry = metadata_.geometry();
  const Shape& shape = shapes[size_class_];
  const auto shortest = static_cast<Unit>(geometry.units_for(shape.block_size));
  const Unit of_class = metadata_.extension().units_of_class[size_class_].get();
  const bool full_length = (!saves_room_ && of_class >= full_slabs_to_earn * shape.units) ||
                           (of_class != 0 && geometry.bytes(spans.free_units()) >= roomy);
  Slabs slabs{spans};
  const std::optional<Span> slab =
      full_length ? slabs.carve(size_class_, {.length = shape.units, .spares_gaps = spares_gaps()})
                  : std::nullopt;
  return slab ? slab
              : slabs.carve(size_class_, {.length = shortest,
                                          .prefers_top = saves_room_ && shortest == 1,
                                          .uses_headroom = uses_headroom_,
                                          .spares_gaps = spares_gaps()});
}

// Where space matters more than speed, a large block gets no rounding, and returns to the free
// spans as soon as it is freed. One of a few always does: a mix of both lengths would leave gaps.
bool Request::prefers_exact_span(const Spans& spans) const noexcept {
  const Shape& shape = shapes[size_class_];
  const Unit free = spans.free_units();
  if (saves_room_ && shape.block_size >= 4096) return true;
  const Unit units = metadata_.geometry().units;
  const bool is_one_of_few = shape.block_size > small_block && shape.units > units / few_blocks;
  return shape.blocks == 1 && (is_one_of_few || free < units / 4 || free < 2 * shape.units);
}

// In a pool made for a few large blocks, a small one in the place of one would cost all of that
// place. Many small ones do go there, lest they touch fresh pages while old ones are free.
bool Request::spares_gaps() const noexcept {
  const Geometry& geometry = metadata_.geometry();
  if (metadata_.header().headroom.get() == 0 || size_ > small_block) return false;
  if (!has_class()) return geometry.capacity() <= 2 * scarce;
  return geometry.bytes(metadata_.extension().units_of_class[size_class_].get()) < 2 * small_block;
}

bool Request::may_own(const Spans& spans) const noexcept {
  const Unit units = metadata_.geometry().units;
  if (!has_slab_list() || saves_room_) return false;
  const bool is_full = spans.free_units() < units / 64;
  if (is_full && slab_list().slabs().size() >= slabs_owned_when_full) return false;
  return guarded([&]() -> Result<void> { return slab_list().reserve_one(), Result<void>{}; })
      .has_value();
}

bool Request::would_grow() const noexcept {
  const Header& header = metadata_.header();
  return header.units_in_use.get() + metadata_.geometry().units_for(size_) >
         header.units_until_probe.get();
}

// The mark follows the use down as well, so that an old peak does not hide later growth.
void Request::note_growth(bool probed) const noexcept {
  Header& header = metadata_.header();
  const Geometry& geometry = metadata_.geometry();
  const std::size_t in_use = header.units_in_use.get();
  const std::size_t mark = probed ? in_use + geometry.units_for(growth_between_probes)
                                  : 2 * in_use + geometry.units_for(growth_between_sweeps);
  if (probed || mark < header.units_until_probe.get())
    header.units_until_probe.set(static_cast<Unit>(mark));
}

bool Request::has_doubled() const noexcept {
  const Header& header = metadata_.header();
  const Geometry& geometry = metadata_.geometry();
  return geometry.bytes(header.units_in_use.get()) >
         2 * geometry.bytes(header.units_after_sweep.get()) + growth_between_sweeps;
}

bool Request::has_slab_list() const noexcept {
  return has_class() && cache_ != nullptr && is_open(*cache_->slot);
}

}  // namespace pinyard::pool
