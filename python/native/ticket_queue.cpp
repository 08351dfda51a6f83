#include "ticket_queue.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cerrno>

namespace pinyard::python {
namespace {

timespec to_timespec(std::chrono::nanoseconds time) noexcept {
  return {time.count() / 1'000'000'000, time.count() % 1'000'000'000};
}

Error lock_is_held() noexcept {
  return Error::literal(Errc::busy, "a process has stopped while it held the queue's lock");
}

}  // namespace

// A wake-up that a killed process owed, or took with it, is made good by the sleeper's time-out.
// One that is killed asleep stays counted, which only costs system calls.
struct TicketQueue::Wakeups {
  std::atomic<std::uint32_t> epoch{0};
  std::atomic<std::uint32_t> sleepers{0};

  void sleep(std::uint32_t seen, std::chrono::nanoseconds wait) noexcept {
    const timespec timeout = to_timespec(wait);
    ++sleepers;
    ::syscall(SYS_futex, &epoch, FUTEX_WAIT, seen, &timeout);
    --sleepers;
  }
  void wake_one() noexcept {
    ++epoch;
    if (sleepers != 0) ::syscall(SYS_futex, &epoch, FUTEX_WAKE, 1);
  }
};

struct TicketQueue::Entry {
  Ticket ticket;
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t message;  // its serial number
  std::uint32_t parts;    // of that message
  bool in_data_pool;
};

// The atomics are for the order of stores, which a survivor relies on.
struct TicketQueue::Shared {
  pthread_mutex_t mutex;
  std::size_t limit;
  bool discards;
  // The ring's offset in the pool, plus the logarithm of its length. No member holds the ring: it
  // stays in transit, and the entry after its last has its ticket.
  std::atomic<std::uint64_t> ring;
  std::atomic<std::uint64_t> head;
  std::atomic<std::uint64_t> tail;
  std::atomic<std::uint64_t> written;   // beyond the tail only within append()
  std::atomic<std::size_t> last_count;  // when the lock was last released
  Wakeups arrivals;
  Wakeups room;
};

class TicketQueue::Lock {
 public:
  Lock(TicketQueue& queue, std::chrono::nanoseconds wait) noexcept {
    Shared& shared = queue.shared_;
    int outcome = EBUSY;
    for (int tries = 0; tries < 64 && outcome == EBUSY; ++tries) {
      outcome = ::pthread_mutex_trylock(&shared.mutex);
    }
    if (outcome == EBUSY && wait.count() != 0) {
      const timespec end = to_timespec(std::chrono::system_clock::now().time_since_epoch() + wait);
      outcome = ::pthread_mutex_timedlock(&shared.mutex, &end);
    }
    if (outcome == EOWNERDEAD) {
      queue.free_between(shared.tail, shared.written);
      shared.written = shared.tail.load();
      outcome = ::pthread_mutex_consistent(&shared.mutex);
    }
    if (outcome == 0) queue_ = &queue;
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() { release(); }

  explicit operator bool() const noexcept { return queue_ != nullptr; }
  void release() noexcept {
    TicketQueue* const queue = std::exchange(queue_, nullptr);
    if (queue == nullptr) return;
    queue->shared_.last_count.store(queue->count(), std::memory_order_relaxed);
    ::pthread_mutex_unlock(&queue->shared_.mutex);
  }

 private:
  TicketQueue* queue_ = nullptr;
};

Result<std::size_t> TicketQueue::create(Pool& home, std::size_t limit) noexcept {
  Result<Block> block = home.allocate(sizeof(Shared));
  if (!block) return block.error();
  auto* const shared = new (block->buffer().writable_bytes().data()) Shared{.limit = limit};
  pthread_mutexattr_t attributes;
  ::pthread_mutexattr_init(&attributes);
  ::pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  ::pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  if (const int refusal = ::pthread_mutex_init(&shared->mutex, &attributes)) {
    return Error::literal(Errc::unsupported, "a Queue needs the kernel's robust futexes", refusal);
  }
  const std::size_t place = block->buffer().address() - home.extent().address();
  // Nobody takes this ticket, so the block outlives its maker.
  if (const Result<Ticket> ticket = block->give(); !ticket) return ticket.error();
  return place;
}

TicketQueue::TicketQueue(Pool& home, Pool& data, std::size_t place) noexcept
    : home_{home},
      data_{data},
      shared_{*reinterpret_cast<Shared*>(home.extent().address() + place)} {}

std::span<TicketQueue::Entry> TicketQueue::ring() const noexcept {
  const std::uint64_t word = shared_.ring;
  if (word == 0) return {};
  return {reinterpret_cast<Entry*>(home_.extent().address() + word / 64 * 64),
          std::size_t{1} << word % 64};
}

TicketQueue::Entry& TicketQueue::entry(std::uint64_t position) const noexcept {
  const std::span<Entry> entries = ring();
  return entries[position & (entries.size() - 1)];
}

std::size_t TicketQueue::count() const noexcept {
  if (shared_.head == shared_.tail) return 0;
  return entry(shared_.tail - 1).message - entry(shared_.head).message + 1;
}

Result<Block> TicketQueue::take(const Entry& entry) noexcept {
  return (entry.in_data_pool ? data_ : home_).take(entry.ticket);
}

void TicketQueue::free_between(std::uint64_t first, std::uint64_t last) noexcept {
  for (; first != last; ++first) (void)take(entry(first));
}

Result<void> TicketQueue::reserve(std::size_t entries) noexcept {
  const std::span<Entry> old = ring();
  const std::size_t needed = shared_.tail - shared_.head + entries;
  if (needed <= old.size()) return {};
  const std::size_t length = std::bit_ceil(std::max<std::size_t>(needed, 64));
  Result<Block> block = home_.allocate((length + 1) * sizeof(Entry));
  if (!block) return block.error();
  const std::uintptr_t address = block->buffer().address();
  auto* const larger = reinterpret_cast<Entry*>(address);
  for (std::uint64_t position = shared_.head; position != shared_.tail; ++position) {
    larger[position & (length - 1)] = entry(position);
  }
  larger[length] = {.ticket = *block->give()};
  // A death next to this store leaves one ring too many, until the queue ends.
  shared_.ring = address - home_.extent().address() + std::countr_zero(length);
  if (!old.empty()) (void)take(old.data()[old.size()]);
  return {};
}

Result<void> TicketQueue::append(std::span<Part> message) noexcept {
  if (Result<void> room = reserve(message.size()); !room) return room;
  const std::uint64_t number = shared_.head == shared_.tail ? 0 : entry(shared_.tail - 1).message;
  for (Part& part : message) {
    Entry& next = entry(shared_.written);
    next = {{},
            part.offset,
            part.size,
            number + 1,
            static_cast<std::uint32_t>(message.size()),
            part.in_data_pool};
    ++shared_.written;
    // A death between giving and storing the ticket leaves this one block, until its pool ends.
    next.ticket = part.block.give().value_or(Ticket{});
  }
  shared_.tail = shared_.written.load();
  return {};
}

// stale: a consumer died while it took this message. The rest of it is freed.
Result<void> TicketQueue::take_message(std::vector<Part>& message) noexcept try {
  const std::uint64_t first = shared_.head;
  const std::uint64_t last = first + entry(first).parts;
  message.reserve(last - first);
  for (std::uint64_t position = first; position != last; ++position) {
    const Entry& next = entry(position);
    Result<Block> block = take(next);
    if (!block) {
      message.clear();
      free_between(position, last);
      shared_.head = last;
      return block.error();
    }
    message.push_back({std::move(*block), next.offset, next.size, next.in_data_pool});
  }
  shared_.head = last;
  return {};
} catch (const std::bad_alloc&) {
  return Error::literal(Errc::exhausted, "out of memory");
}

Result<void> TicketQueue::push(std::span<Part> message, Waits waits) noexcept {
  Lock lock{*this, waits.for_lock};
  if (!lock) return lock_is_held();
  if (shared_.discards) return {};
  if (shared_.limit == 0 || count() < shared_.limit) {
    Result<void> appended = append(message);
    lock.release();
    shared_.arrivals.wake_one();
    return appended;
  }
  const std::uint32_t seen = shared_.room.epoch;
  lock.release();
  if (waits.for_others.count() == 0) return Error::literal(Errc::timed_out, "the queue is full");
  shared_.room.sleep(seen, waits.for_others);
  return push(message, {waits.for_lock});
}

Result<void> TicketQueue::pop(std::vector<Part>& message, Waits waits) noexcept {
  Lock lock{*this, waits.for_lock};
  if (!lock) return lock_is_held();
  while (shared_.head != shared_.tail) {
    Result<void> taken = take_message(message);
    if (!taken && taken.error().code() == Errc::stale) continue;
    lock.release();
    if (shared_.limit != 0) shared_.room.wake_one();
    return taken;
  }
  const std::uint32_t seen = shared_.arrivals.epoch;
  lock.release();
  if (waits.for_others.count() == 0) return Error::literal(Errc::timed_out, "the queue is empty");
  shared_.arrivals.sleep(seen, waits.for_others);
  return pop(message, {waits.for_lock});
}

std::size_t TicketQueue::size() noexcept {
  const Lock lock{*this, {}};
  return lock ? count() : shared_.last_count.load();
}

Result<void> TicketQueue::discard(Waits waits) noexcept {
  const Lock lock{*this, waits.for_lock};
  if (!lock) return lock_is_held();
  shared_.discards = true;
  free_between(shared_.head, shared_.tail);
  shared_.head = shared_.tail.load();
  return {};
}

}  // namespace pinyard::python
