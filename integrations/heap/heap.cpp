#include "heap.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/sysinfo.h>

#include <cstring>

#include "next.hpp"
#include "os/raw_syscall.hpp"
#include "report.hpp"

namespace pinyard::heap {
namespace {

constexpr std::size_t first_arena_size = 128 * MiB;
constexpr std::size_t largest_block = 1024 * GiB;

struct Heap {
  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;   // for the runs, and `spare_limit`
  pthread_mutex_t growth = PTHREAD_MUTEX_INITIALIZER;  // taken first; held while an arena is made
  std::array<Arena, service::max_arenas> arenas;
  std::atomic<std::size_t> count{0};  // publishes each arena
  std::size_t first_shared = 0;       // those before it are inherited
  std::atomic<int> forks{0};
  std::atomic<bool> closed{false};
  std::atomic<int> requests_to_skip{0};  // before another arena is tried
  bool* attached = nullptr;              // on a page that any fork wipes

  std::size_t memory_size = 0;  // larger requests are for the next allocator to refuse
  // As in glibc, a first free gives the pages back, and only a size that has come before is kept.
  std::size_t spare_limit = 0;
  std::size_t most_spare = 0;
};

constinit Heap heap;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool locking = false;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool adding_arena = false;

class HeapLock {
 public:
  HeapLock() noexcept {
    locking = true;
    ::pthread_mutex_lock(&heap.mutex);
  }
  HeapLock(const HeapLock&) = delete;
  HeapLock& operator=(const HeapLock&) = delete;
  ~HeapLock() {
    ::pthread_mutex_unlock(&heap.mutex);
    locking = false;
  }
};

// A page more for a multiple of 16, or equal arrays would all compete for one set of the TLB.
Page pages_for(std::size_t size) noexcept {
  const auto pages = static_cast<Page>(((size - 1) >> std::countr_zero(os::page_size())) + 1);
  return pages % 16 == 0 ? pages + 1 : pages;
}

bool is_open() noexcept { return heap.forks.load() == 0 && !heap.closed.load(); }

std::size_t spare_bytes() noexcept {
  std::size_t pages = 0;
  for (const Arena& arena : shared_arenas()) pages += arena.runs.dirty_pages();
  return pages * os::page_size();
}

void punch_and_retire(Arena& arena, Run run) noexcept {
  arena.punch(run);
  arena.retire(run);
}

void put_clean(Arena& arena, Run run) noexcept {
  {
    const HeapLock lock;
    if (!heap.closed.load()) return arena.runs.put(Space::clean, run);
  }
  arena.retire(run);
}

void give_back_run(Arena& arena, Run run) noexcept {
  arena.give_back(run) ? put_clean(arena, run) : punch_and_retire(arena, run);
}

template <class Dispose>
bool empty_lists(Space space, Dispose dispose) noexcept {
  bool any = false;
  for (Arena& arena : shared_arenas()) {
    const auto take = [&] {
      const HeapLock lock;
      return arena.runs.take_any(space);
    };
    for (auto run = take(); run; run = take(), any = true) dispose(arena, *run);
  }
  return any;
}

// `used` has been in a block, and the `unused` pages after it are still clean.
void free_pages(Arena& arena, Run used, Page unused) noexcept {
  if (arena.inherited) return arena.retire(used);
  const std::uint8_t states = arena.end_use(used);
  const Range range = arena.range_of(used);
  if (unused != 0) put_clean(arena, {used.end(), unused});
  if ((states & PageBit::replaced) != 0 ||
      ((states & protection_bits) != 0 &&
       call_on(SYS_mprotect, range, PROT_READ | PROT_WRITE) != 0)) {
    return punch_and_retire(arena, used);
  }
  for (bool made_room = false;; made_room = true) {
    {
      const HeapLock lock;
      if (heap.closed.load()) break;
      if (2 * range.size() > heap.spare_limit) {
        if (2 * range.size() <= heap.most_spare) heap.spare_limit = 2 * range.size();
        break;
      }
      if (spare_bytes() + range.size() <= heap.spare_limit) {
        return arena.runs.put(Space::dirty, used);
      }
    }
    if (made_room) break;
    empty_lists(Space::dirty, give_back_run);
  }
  give_back_run(arena, used);
}

struct Taken {
  void* address = nullptr;
  Space space = Space::clean;
};

Taken take_block(const Request& request) noexcept {
  const Page pages = pages_for(request.size);
  const Page reserved = request.growing ? 2 * pages : pages;
  const auto alignment = static_cast<Page>(
      request.alignment > 4096 ? divide_up(request.alignment, os::page_size()) : 1);
  const HeapLock lock;
  if (!is_open()) return {};
  for (const Space space : {Space::dirty, Space::clean}) {
    if (space == Space::dirty && request.growing) continue;
    for (Arena& arena : shared_arenas()) {
      const std::optional<Run> run = arena.runs.take(space, reserved, alignment);
      if (!run) continue;
      arena.begin_use({run->first, pages});
      arena.runs.mark_block({run->first, pages}, reserved);
      return {arena.range_of(*run).pointer(), space};
    }
  }
  return {};
}

// Each is twice the last, so few are needed, and the address space stays in proportion to the use.
[[gnu::cold]] Taken take_from_new_arena(const Request& request) noexcept {
  if (!is_open() || adding_arena || (heap.requests_to_skip > 0 && heap.requests_to_skip-- > 0) ||
      !service::may_call()) {
    return {};
  }
  adding_arena = true;
  ::pthread_mutex_lock(&heap.growth);
  const ErrnoKept kept;
  Taken taken = take_block(request);
  const std::size_t count = heap.count.load();
  if (taken.address == nullptr && count < heap.arenas.size() && may_map_freely()) {
    const std::size_t last = shared_arenas().empty() ? 0 : heap.arenas[count - 1].range().size();
    const std::size_t wanted = align_up(request.size, Arena::alignment) + Arena::alignment;
    const std::size_t size = std::max(
        {first_arena_size, std::min(2 * last, largest_block), (request.growing ? 4 : 2) * wanted});
    if (heap.arenas[count].open(size)) {
      heap.count.store(count + 1);
      if (heap.closed.load()) empty_lists(Space::clean, put_clean);
      taken = take_block(request);
    }
  }
  if (taken.address == nullptr && is_open() && heap.count.load() == count) {
    heap.requests_to_skip = 1000;  // asking again for each block would cost more than the block
  }
  adding_arena = false;
  ::pthread_mutex_unlock(&heap.growth);
  return taken;
}

}  // namespace

constinit std::size_t min_size = SIZE_MAX;

void turn_on(const service::Options& options) noexcept {
  std::byte* const page = map_zeroes(os::page_size());
  struct sysinfo memory {};
  if (page == nullptr || ::sysinfo(&memory) != 0 ||
      call_on(SYS_madvise, Range::of(page, os::page_size()), MADV_WIPEONFORK) != 0) {
    return;
  }
  heap.attached = new (page) bool{true};
  heap.memory_size = std::min(largest_block, std::size_t{memory.totalram} * memory.mem_unit);
  heap.most_spare = options.spare_bytes;
  heap.spare_limit = std::min<std::size_t>(MiB, heap.most_spare);
  min_size = options.min_size;
}

bool is_attached() noexcept { return heap.attached != nullptr && *heap.attached; }

std::span<Arena> shared_arenas() noexcept {
  if (!is_attached()) return {};
  return std::span{heap.arenas}.first(heap.count.load()).subspan(heap.first_shared);
}

bool may_map_freely() noexcept {
  for (const int resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit{};
    if (next().prlimit(0, resource, nullptr, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) {
      return false;
    }
  }
  char accounting = '0';
  const long file = os::raw_syscall(SYS_openat, AT_FDCWD,
                                    os::as_argument("/proc/sys/vm/overcommit_memory"), O_CLOEXEC);
  os::raw_syscall(SYS_read, file, os::as_argument(&accounting), 1);
  os::raw_syscall(SYS_close, file);
  return accounting != '2';
}

// Arenas overlap where one has been made in the holes of another.
Block find_aligned_block(const void* address) noexcept {
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  for (Arena& arena : std::span{heap.arenas}.first(heap.count.load())) {
    if (!arena.range().contains(number)) continue;
    const Run run = arena.runs.block_at(arena.page_of(number));
    if (run.pages != 0 && arena.range_of(run).begin == number) return {&arena, run};
  }
  return {};
}

void* allocate(const Request& request) noexcept {
  Taken taken;
  if (request.size < heap.memory_size && request.alignment <= Arena::alignment && is_attached()) {
    taken = take_block(request);
    if (taken.address == nullptr) taken = take_from_new_arena(request);
  }
  if (counting && service::may_call()) {  // the service's own tables are not the program's
    count(taken.address != nullptr ? Way::shared_heap : Way::ordinary_heap, request.size);
  }
  if (taken.space == Space::dirty && request.zeroed) std::memset(taken.address, 0, request.size);
  return taken.address;
}

void release(Block block) noexcept {
  const ErrnoKept kept;
  const Page reserved = block.arena->runs.reserved_at(block.run.first);
  block.arena->runs.mark_block({block.run.first, 0}, 0);
  if (is_attached()) free_pages(*block.arena, block.run, reserved - block.run.pages);
}

bool resize_in_place(Block block, std::size_t size) noexcept {
  if (size >= heap.memory_size || !is_attached()) return false;
  const ErrnoKept kept;
  Arena& arena = *block.arena;
  const Run old = block.run;
  const Page reserved = arena.runs.reserved_at(old.first);
  const Run wanted{old.first, pages_for(size)};
  if (wanted.pages == old.pages) return true;
  if (wanted.pages < old.pages) {
    arena.runs.mark_block(wanted, wanted.pages);
    free_pages(arena, {wanted.end(), old.pages - wanted.pages}, reserved - old.pages);
    return true;
  }
  if (arena.inherited) return false;
  const HeapLock lock;
  if (!is_open() || (wanted.pages > reserved &&
                     !arena.runs.take_at({old.first + reserved, wanted.pages - reserved}))) {
    return false;
  }
  arena.begin_use({old.end(), wanted.pages - old.pages});
  arena.runs.mark_block(wanted, std::max(reserved, wanted.pages));
  return true;
}

void move_and_release(Block block, void* zeroes) noexcept {
  const ErrnoKept kept;
  Arena& arena = *block.arena;
  const Page step = pages_moved_at_once(block.run);
  auto* to = static_cast<std::byte*>(zeroes);
  for (Page first = block.run.first; first < block.run.end(); first += step) {
    const Run piece{first, std::min(step, block.run.end() - first)};
    const Range from = arena.range_of(piece);
    if (!arena.inherited && is_attached() && arena.is_plain(piece) && arena.copy_data(piece, to)) {
      if (block.run.pages > step) arena.give_back(piece);
    } else {
      copy_unless_zero(to, static_cast<const std::byte*>(from.pointer()), from.size());
    }
    to += from.size();
  }
  release(block);
}

bool give_back_spare() noexcept {
  const ErrnoKept kept;
  return empty_lists(Space::dirty, give_back_run);
}

void make_block_private(const void* address) noexcept {
  const ErrnoKept kept;
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  for (Arena& arena : shared_arenas()) {
    if (!arena.range().contains(number)) continue;
    if (const auto run = arena.runs.block_around(arena.page_of(number))) arena.make_private(*run);
  }
}

void close() noexcept {
  const ErrnoKept kept;
  heap.closed.store(true);
  empty_lists(Space::dirty, give_back_run);
  empty_lists(Space::clean, put_clean);
}

bool is_closed() noexcept { return heap.closed.load(); }

void begin_fork() noexcept {
  ++heap.forks;
  // Waits for a block that is half made, unless a signal handler has interrupted the making.
  if (!locking && is_attached()) const HeapLock lock;
}

void end_fork_in_parent() noexcept { --heap.forks; }

void end_fork_in_child(bool may_start_threads) noexcept {
  if (heap.attached == nullptr) return;
  heap.mutex = PTHREAD_MUTEX_INITIALIZER;
  heap.growth = PTHREAD_MUTEX_INITIALIZER;
  heap.first_shared = heap.count.load();
  for (Arena& arena : std::span{heap.arenas}.first(heap.first_shared)) arena.inherited = true;
  heap.forks.store(0);
  if (!may_start_threads) heap.closed.store(true);
  *heap.attached = true;
}

}  // namespace pinyard::heap
