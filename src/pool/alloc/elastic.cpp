#include "pool/alloc/elastic.hpp"

#include <algorithm>

#include "os/futex.hpp"
#include "os/thread.hpp"
#include "pool/alloc/free.hpp"
#include "pool/alloc/trim.hpp"
#include "pool/member/registry.hpp"
#include "pool/recovery/sweep.hpp"

namespace pinyard::pool {
namespace {

constexpr std::chrono::milliseconds elastic_tick{200};
constexpr std::uint32_t ticks_until_due = 6;  // 1 to 1.2 s

// With the bookkeeping, these two stay under the 32 MiB that an idle pool may keep. The pools of
// a process share them, or one that grows by adding pools would keep that much in each.
constexpr std::size_t spare_chunks = 20 * MiB / chunk_size;
constexpr std::size_t spare_in_slabs = 4 * MiB;

constexpr std::size_t chunks_under_one_lock = 8;  // a few milliseconds of work
constexpr std::chrono::milliseconds wait_for_lock{20};

struct DueChunk {
  std::uint32_t freed_at;
  std::uint32_t index;
};

// Without the lock, so it is an estimate. Only a slab with no live block can give back pages.
bool threads_keep_idle_slabs(const Metadata& metadata, std::uint32_t now,
                             std::size_t spare) noexcept {
  const Geometry& geometry = metadata.geometry();
  const std::size_t owned = geometry.bytes(metadata.header().units_owned.get());
  const std::size_t period = 2 + owned / (4 * GiB);  // bounds the share of time that walks take
  if (owned <= spare || now % period != 0) return false;
  const auto is_free = [](const StateWord& word) { return load_state(word).is_free(); };
  std::size_t idle = 0;
  for (auto span = metadata.span_at(0); span && idle <= spare;
       span = metadata.span_at(span->end())) {
    if (span->owner != 0 && std::ranges::all_of(metadata.words(*span), is_free)) {
      idle += geometry.bytes(span->length);
    }
  }
  return idle > spare;
}

// Turns all that nobody uses into free spans. A busy thread soon takes the same pages again.
bool collect_unused(Core& core, std::uint32_t now, std::size_t spare) noexcept {
  const MemberSet dead = core.pressure.find_dead(core.membership());
  const bool takes_slabs = threads_keep_idle_slabs(core.metadata(), now, spare);
  PoolLock lock{core.membership()};
  if (!lock.acquire_until(Deadline{wait_for_lock})) return false;
  reclaim_dead(lock, {}, dead);
  if (takes_slabs) take_back_all_slabs(lock, nullptr);
  return true;
}

// In the order of their addresses. The spare is what was freed last, as the likeliest to be used.
std::vector<DueChunk> due_chunks(const Metadata& metadata, std::uint32_t now, std::size_t spare) {
  std::vector<DueChunk> due;
  const std::span<Field<std::uint32_t>> times = metadata.freed_at();
  for (std::uint32_t index = 0; index < times.size(); ++index) {
    const std::uint32_t time = times[index].get();
    if (time != 0 && time + ticks_until_due <= now) due.push_back({time, index});
  }
  if (due.size() <= spare) return {};
  std::ranges::stable_sort(due, std::greater{}, &DueChunk::freed_at);
  due.erase(due.begin(), due.begin() + static_cast<std::ptrdiff_t>(spare));
  std::ranges::sort(due, {}, &DueChunk::index);
  return due;
}

// A death in here leaves a chunk due, and the next member gives it back again.
bool give_back_chunks(Core& core, std::span<const DueChunk> chunks) noexcept {
  const Metadata& metadata = core.metadata();
  const std::span<Field<std::uint32_t>> times = metadata.all_freed_at();
  PoolLock lock{core.membership()};
  if (!lock.acquire_until(Deadline{wait_for_lock})) return false;
  Trim trim{core};
  lock.spans().for_each_free_span(os::page_size(), [&](const Span& span) {
    const Range bytes = Range::of(metadata.offset(span), metadata.geometry().bytes(span.length));
    for (const DueChunk& chunk : chunks) {
      const Range part = bytes.intersection(Range::of(chunk.index * chunk_size, chunk_size));
      if (!part.empty() && times[chunk.index].get() == chunk.freed_at) trim.give_back(span, part);
    }
  });
  // The end of a pin makes the pages that it spared due again, and takes no lock for that.
  for (DueChunk chunk : chunks) times[chunk.index].compare_exchange_strong(chunk.freed_at, 0);
  return true;
}

class ElasticThread final : public Pausable {
 public:
  // These two are under Registry::threads.
  void add(Core& core) {
    const Lock lock{interrupt_pass()};
    pools_.push_back({&core});
  }

  bool remove_was_last(Core& core) noexcept {
    const Lock lock{interrupt_pass()};
    std::erase_if(pools_, [&](const Entry& entry) { return entry.core == &core; });
    return pools_.empty();
  }

  Result<void> start() override {
    if (thread_) return {};
    stopping_.store(0);
    auto thread = os::ServiceThread::start("pinyard-elastic", [this] { run(); });
    PINYARD_TRY(thread);
    thread_ = std::move(*thread);
    return {};
  }

  void stop() noexcept override {
    stopping_.store(1);
    is_awaited_.store(true);
    os::futex_wake(stopping_, os::FutexScope::process);
    thread_.join();
  }

 private:
  struct Entry {
    Core* core;
    std::uint32_t clock = 0;  // as it was a tick ago
  };

  Mutex& interrupt_pass() noexcept PINYARD_LOCKING(lock_returned(mutex_)) {
    is_awaited_.store(true);
    return mutex_;
  }

  void run() noexcept {
    for (;;) {
      for (const Deadline tick{elastic_tick}; !tick.passed() && stopping_.load() == 0;) {
        os::futex_wait(stopping_, 0, os::FutexScope::process, tick.left());
      }
      is_awaited_.store(false);
      if (stopping_.load() != 0) return;
      const Lock lock{mutex_};
      const std::size_t pools = pools_.size();
      for (Entry& entry : pools_)
        (void)guarded([&] { return visit(entry, pools), Result<void>{}; });
    }
  }

  void visit(Entry& entry, std::size_t pools) const {
    Core& core = *entry.core;
    Field<std::uint32_t>& clock = core.metadata().header().elastic_clock;
    if (!clock.compare_exchange_strong(entry.clock, entry.clock + 1)) return;
    const std::uint32_t now = ++entry.clock;
    // A member that cannot tell who has died lets another take the next turn.
    if (core.membership().file.lost()) entry.clock = 0;
    if (!collect_unused(core, now, spare_in_slabs / pools)) return;

    const std::vector<DueChunk> due = due_chunks(core.metadata(), now, spare_chunks / pools);
    for (std::span left{due}; !left.empty();) {
      const std::size_t count = std::min(left.size(), chunks_under_one_lock);
      if (!give_back_chunks(core, left.first(count)) || is_awaited_.load()) return;
      left = left.subspan(count);
    }
  }

  Mutex mutex_;
  std::vector<Entry> pools_ PINYARD_GUARDED_BY(mutex_);
  std::atomic<bool> is_awaited_ = false;  // so the rest of the work is left for the next tick
  std::atomic<std::uint32_t> stopping_ = 0;
  os::ServiceThread thread_;
};

constinit os::PerProcess<ElasticThread> elastic_threads;

}  // namespace

Result<void> add_elastic_pool(Core& core) {
  ElasticThread& thread = *elastic_threads;
  Registry& all = registry();
  const Lock lock{all.threads};
  if (std::ranges::count(all.pausables, &thread) == 0) all.pausables.push_back(&thread);
  thread.add(core);
  return all.paused ? Result<void>{} : thread.start();
}

void remove_elastic_pool(Core& core) noexcept {
  ElasticThread* const thread = elastic_threads.existing();
  if (thread == nullptr) return;
  Registry& all = registry();
  const Lock lock{all.threads};
  if (!thread->remove_was_last(core)) return;
  std::erase(all.pausables, thread);
  thread->stop();
}

}  // namespace pinyard::pool
