#include "cache/core.hpp"

#include <cstring>
#include <utility>
#include <vector>

#include "base/failure.hpp"
#include "base/log.hpp"
#include "cache/cache_list.hpp"
#include "cache/gpu.hpp"
#include "cache/handlers.hpp"
#include "cache/lock_owners.hpp"
#include "cache/miss.hpp"
#include "os/exit.hpp"
#include "os/kernel_version.hpp"
#include "settings/cache.hpp"
#include "watch/watch.hpp"

namespace pinyard::cache {

using ranges::Entry;
using ranges::Hold;
using ranges::Usage;
namespace traits = detail::traits;

Core::Core(std::unique_ptr<detail::UntypedRegistrar> registrar, const CacheOptions& options,
           detail::Gate gate)
    : Store({registrar->key_size, registrar->key_alignment}),
      name_(options.name),
      watch_(options.watch),
      gate_(gate),
      limits_(Limits::choose(options, registrar->limits)),
      key_offset_(detail::payload_offset(registrar->key_alignment)),
      registrar_(std::move(registrar)) {
  if (watch_ != Watch::manual) watch::cache_began();
}

Core::~Core() {
  if (registrar_ != nullptr && watch_ != Watch::manual) watch::cache_ended();
  enrolment_.reset();
  remove_from_cache_list(*this);
}

Result<void> Core::adopt(std::shared_ptr<Core> self) {
  Result<checkpoints::Enrolment> enrolment = checkpoints::Enrolment::create(*this);
  PINYARD_TRY(enrolment);
  enrolment_ = *std::move(enrolment);
  add_to_cache_list(self);
  handle_ = std::move(self);
  return {};
}

void Core::disown() noexcept {
  if (os::exits_from_signal_handler()) return;  // The interrupted call may hold the lock.
  if (is_exiting()) return print_statistics();  // the core stays: see handlers.hpp
  abandon(std::move(handle_));
}

Result<Hold> Core::acquire(const Buffer& buffer, Access access, const AcquireOptions& options,
                           const FirstTry* earlier) noexcept {
  return guarded([&]() -> Result<Hold> {
    Request request;
    PINYARD_TRY(request.read(buffer, access, options));
    return serve(request, options, earlier);
  });
}

// A miss is some twenty short functions, and calls between them cost more than their work.
[[gnu::flatten]] Result<Hold> Core::serve(Request& request, const AcquireOptions& options,
                                          const FirstTry* earlier) {
  if (limits_.registrar.exclusive ||
      (request.keep == Keep::bypass && exposure_of(request.access) != 0)) {
    request.pages = request.bytes;
  }
  if (request.keep == Keep::cached && !may_lie_idle(request)) request.keep = Keep::while_held;
  if (request.pages.size() > limits_.entry_bytes && goes_in_pieces(request)) [[unlikely]] {
    return acquire_in_pieces(request, options);
  }
  const bool current = catch_up(request.pages, request.on_gpu());
  if (earlier != nullptr) return Miss(*this, request, current).serve_after(*earlier);
  if (current && request.keep != Keep::bypass && may_have(request.bytes.begin)) {
    if (Hold hit = try_find(request.query(traits::of(request.keep)))) return hit;
  }
  if (request.on_gpu()) drop_freed_allocations(request);
  return Miss(*this, request, current).serve();
}

// A driver that allows no overlap finds its registrations by address, for the application's own
// calls too. So none may outlast its pages, and the watcher learns of their end too late.
bool Core::may_lie_idle(const Request& request) const noexcept {
  return limits_.registrar.keep_idle && (!limits_.registrar.exclusive || watch_ == Watch::manual ||
                                         request.on_gpu() || watch::is_owned(request.pages));
}

void Core::unpin_before_unmap() noexcept {
  if (!limits_.registrar.exclusive) return;
  Edit(*this).collect_retired();
  Edit(*this).await_leaving();
}

void Core::collect_dead(Edit& edit) noexcept {
  edit.collect_retired();
  if (!unpins_waiting_.load() || registrar_ == nullptr || is_exiting()) return;
  registrar_->finish_unpins();
  set_unpins_waiting(edit, registrar_->has_postponed_unpins());
}

// While they wait no hit is inlined, so the next call of any kind comes to finish them.
void Core::set_unpins_waiting(Edit& edit, bool waiting) noexcept {
  if (unpins_waiting_.exchange(waiting) != waiting) edit.allow_lock_free_hits(!waiting);
}

void Core::finish_waiting_unpins() noexcept {
  Edit edit(*this);
  collect_dead(edit);
}

Hold Core::find(const Request& request) noexcept {
  if (request.keep == Keep::bypass || !catch_up(request.pages, request.on_gpu())) return {};
  if (Hold hit = try_find(request.query())) return hit;
  return Edit(*this).find(request.query());
}

bool Core::is_stale(const Entry& entry) noexcept {
  const bool on_gpu = (ranges::state_of(entry) & traits::on_gpu) != 0;
  // If the watcher cannot tell just now, all that is known has still been delivered.
  static_cast<void>(catch_up(pages_of(ranges::range_of(entry)), on_gpu));
  return ranges::is_stale(entry) || (on_gpu && GpuEntry::of(entry).was_freed());
}

// Such entries can never hit again, but would keep GPU memory pinned. Those under the request are
// checked each time, and all of them whenever the total has grown by an eighth. Another id alone
// proves nothing: runs of virtual-memory pieces overlap, and each has an id of its own.
void Core::drop_freed_allocations(const Request& request) {
  const std::size_t total = gpu_bytes_ + request.allocation.size();
  const bool audit = total > audited_gpu_bytes_ + audited_gpu_bytes_ / 8;
  std::vector<GpuEntry> freed;
  Edit(*this).for_each(audit ? ranges::everywhere : request.allocation, [&](const Entry& entry) {
    const GpuEntry each = GpuEntry::of(entry);
    if (each.stamp != request.stamp && each.stamp != 0) freed.push_back(each);
  });
  std::erase_if(freed, [](const GpuEntry& each) { return !each.was_freed(); });
  for (const GpuEntry& each : freed) {
    Edit edit(*this);
    edit.for_each(Range::of(each.range), [&](Entry& entry) {
      if (ranges::cold(entry).stamp == each.stamp && edit.invalidate(entry))
        ++counts_.invalidations;
    });
  }
  Edit(*this).collect_retired();
  if (audit || gpu_bytes_ < audited_gpu_bytes_) audited_gpu_bytes_ = gpu_bytes_.load();
}

bool Core::catch_up(Range pages, bool on_gpu) noexcept {
  const bool current = deliver_losses(pages, on_gpu);
  if (unpins_waiting_.load()) [[unlikely]] {
    finish_waiting_unpins();
  }
  return current;
}

bool Core::deliver_losses(Range pages, bool on_gpu) const noexcept {
  if (gate_.is_open()) return true;
  if (!on_gpu) return watch::catch_up(pages_of(pages), watch_);
  watch::catch_up();
  return true;
}

void Core::deliver_losses() const noexcept {
  if (!gate_.is_open()) watch::catch_up();
}

void Core::invalidate(Range range) noexcept {
  if (!limits_.registrar.unpin_in_background) deliver_losses();
  Edit edit(*this);
  counts_.invalidations += edit.invalidate(range);
  collect_dead(edit);
}

void Core::note_loss(Range range) noexcept {
  Edit edit(*this);
  bool lost = false;
  bool hit = false;
  edit.for_each(range, [&](const Entry& entry) {
    lost = true;
    hit |= entry.used.load(std::memory_order_relaxed);
  });
  if (lost) single_uses_.store(hit ? 0 : single_uses_.load() + 1, std::memory_order_relaxed);
  counts_.invalidations += edit.invalidate(range);
  if (lost && !limits_.registrar.unpin_in_background) set_unpins_waiting(edit, true);
}

void Core::clean_up() noexcept {
  if (limits_.registrar.unpin_in_background) Edit(*this).collect_retired();
}

std::size_t Core::evict(std::size_t bytes) noexcept {
  deliver_losses();
  Edit edit(*this);
  collect_dead(edit);
  return evict(edit, {0, bytes}).bytes;
}

Usage Core::evict(Edit& edit, Usage goal, ranges::Match match) noexcept {
  const Usage evicted = edit.evict(goal, match);
  counts_.evictions += evicted.entries;
  return evicted;
}

// A pool's entries stay: they are large, and no allocator of the child's needs their pages. Before
// Linux 5.12, though, the parent's next write would move it off a pinned private huge page.
void Core::evict_for_fork() noexcept {
  const bool pools_stay = os::kernel_is_at_least("5.12");
  deliver_losses();
  {
    Edit edit(*this);
    collect_dead(edit);
    evict(edit, {0, SIZE_MAX}, {pools_stay ? traits::in_pool : 0, 0});
  }
  Edit(*this).await_leaving();
}

bool Core::free_entries(std::size_t entries) noexcept {
  deliver_losses();
  Edit edit(*this);
  edit.collect_retired();
  if (!edit.will_dispose()) evict(edit, {entries, 0});
  return edit.will_dispose() || (!edit.leaving().none() && edit.await_disposal());
}

Result<void> Core::freeze() {
  if (Edit(*this).freeze()) return {};
  return fail(Errc::busy, "a registration of the cache ", Quoted{name_}, " is held");
}

void Core::thaw() noexcept { Edit(*this).thaw(); }

void Core::suspend() noexcept {
  {
    Edit edit(*this);
    collect_dead(edit);
    counts_.evictions += (edit.usage() - edit.leaving()).entries;
    edit.evict_everything();
  }
  Edit(*this).await_leaving();
}

Result<void> Core::close() noexcept {
  {
    Edit edit(*this);
    if (!edit.evict_everything()) {
      return fail(Errc::busy, "cannot close the cache: a registration is still held");
    }
    closed_ = true;
  }
  if (!Edit(*this).await_leaving()) {
    return fail(Errc::busy, "cannot close the cache: another thread is still inside unpin()");
  }
  retire_registrar();
  return {};
}

// Here rather than in the destructor, which may run later, on whichever thread visits caches last.
void Core::on_emptied() noexcept { retire_registrar(); }

void Core::retire_registrar() noexcept {
  const CancelDeferred deferred;  // for the registrar's destructor
  print_statistics();
  std::unique_ptr<detail::UntypedRegistrar> registrar;
  {
    const Edit edit(*this);
    registrar = std::move(registrar_);
  }
  if (registrar != nullptr && watch_ != Watch::manual) watch::cache_ended();
  if (is_exiting()) keep_for_ever(std::move(registrar));  // its destructor may call the driver
}

void Core::print_statistics() noexcept {
  if (!settings::cache_print_stats.get() || has_printed_.exchange(true)) return;
  const CacheStats now = stats();
  log::emit(log::Level::info, {"cache ", Quoted{name_}, ": ", now.hits, " hits, ", now.misses,
                               " misses, ", now.unwatched, " unwatched, ", now.evictions,
                               " evictions, ", now.invalidations, " invalidations"});
}

CacheStats Core::stats() noexcept {
  deliver_losses();
  Edit edit(*this);
  collect_dead(edit);
  CacheStats stats = counts_;
  const Usage staying = edit.usage() - edit.leaving();
  stats.hits = edit.hits();
  stats.entries = staying.entries;
  stats.bytes = staying.bytes;
  return stats;
}

[[gnu::flatten]] void Core::dispose(const ranges::EntryList& dead) noexcept {
  const CancelDeferred deferred;
  const UnpinBatch batch;
  for (Entry& entry : dead) {
    if (is_exiting()) return;
    unpin(entry);
  }
  if (!registrar_->has_postponed_unpins()) return;
  Edit edit(*this);
  set_unpins_waiting(edit, true);
}

inline void Core::unpin(Entry& entry) noexcept {
  try {
    registrar_->unpin(key_of(entry));
  } catch (const std::exception& thrown) {
    log::write(log::Level::error, "the registrar of cache ", Quoted{name_},
               " threw from unpin(): ", thrown.what());
  }
  const std::uint64_t state = ranges::state_of(entry);
  if ((state & traits::in_pool) != 0) watch::unpinned(pages_of(ranges::range_of(entry)));
  if ((state & traits::on_gpu) != 0) {
    gpu_bytes_.fetch_sub(entry.end - entry.begin, std::memory_order_relaxed);
  }
}

}  // namespace pinyard::cache
