#include "service.hpp"

#include <cstdio>

#include <pinyard/pool.hpp>
#include <pinyard/process.hpp>

#include "base/failure.hpp"
#include "component/settings/heap.hpp"
#include "copy.hpp"
#include "os/identity.hpp"
#include "os/raw_syscall.hpp"
#include "peers.hpp"
#include "pool/shared_region.hpp"

namespace pinyard::heap::service {
namespace {

constexpr std::size_t least_to_connect_for = 4 * KiB;
// The caller of malloc() may hold a lock that the worker needs, such as the dynamic loader's.
constexpr std::chrono::seconds longest_in_malloc{5};

class Service {
 public:
  Worker worker{[this] { return peers.drop_gone(); }};
  Peers peers;
  std::atomic<Advert*> advert{nullptr};
  std::optional<SharedPages> newest;

  // The rest runs on the worker.

  // Null if the process can neither lend nor borrow.
  Endpoint* endpoint() {
    if (!std::exchange(opened_, true) && !open()) endpoint_.reset();
    return endpoint_ ? &endpoint_ : nullptr;
  }

  Result<SharedPages> add_arena(std::size_t size, std::size_t alignment) {
    if (endpoint() == nullptr) return Error::literal(Errc::unsupported, "nothing can be lent");
    Advert& listed = *advert.load();
    const std::uint32_t index = listed.arena_count.load();
    if (index == max_arenas) return Error::literal(Errc::exhausted, "the advert is full");

    // Small pages, so that a block takes no more memory than the program touches.
    const std::size_t states_size = size / os::page_size();
    const std::size_t total = align_up(states_size, alignment) + alignment + size;
    auto pool = Pool::create(
        {.size = total, .shared = true, .page_size = os::page_size(), .heap = Heap::range});
    PINYARD_TRY(pool);
    auto block = pool->allocate(total, os::page_size());
    PINYARD_TRY(block);
    const std::uintptr_t states = block->buffer().address();
    const auto region = pool::find_shared_region(states, total);
    SharedPages made{.states = reinterpret_cast<std::uint8_t*>(states),
                     .pages = Range::of(align_up(states + states_size, alignment), size)};
    made.file_offset = made.pages.begin - region->base;
    std::snprintf(made.path.data(), made.path.size(), "/proc/self/task/%ld/fd/%d",
                  os::raw_syscall(SYS_gettid), region->file);

    pools_[index] = std::move(*pool);
    metadata_[2 * index] = {region->base, states};
    metadata_[2 * index + 1] = {made.pages.end, region->base + region->size};
    (void)block->release();
    listed.arenas[index] = {states, made.pages};
    listed.arena_count.store(index + 1);
    return made;
  }

  void close() {
    peers.drop_all();
    everything_.reset();
    endpoint_.reset();
  }

  // Once the worker has ended, nothing uses the pools but the arenas in them.
  void unmap_metadata() const noexcept {
    for (const Range range : metadata_) {
      if (!range.empty()) ::munmap(range.pointer(), range.size());
    }
  }

 private:
  Result<void> open() {
    auto mapping = make_advert();
    PINYARD_TRY(mapping);
    const bool allows_user = settings::heap_allow.get() == settings::HeapAllow::user;
    // The relay lends more than the heap.
    auto endpoint = Endpoint::create({.mechanisms = allows_user ? "mapped,relay" : "mapped"});
    PINYARD_TRY(endpoint);
    endpoint_ = std::move(*endpoint);
    auto everything = endpoint_.share_all(Access::remote_read | Access::remote_write);
    PINYARD_TRY(everything);
    everything_ = std::move(*everything);

    auto* made = static_cast<Advert*>(mapping->release().pointer());
    made->nonce = os::random_word();
    made->nonce_address = reinterpret_cast<std::uintptr_t>(&made->nonce);
    made->pid = ::getpid();
    made->allows_user = allows_user;
    made->address_size = store(endpoint_.address(), made->address_bytes);
    made->handle_size = store(everything_.handle(), made->handle_bytes);
    advert.store(made);
    return {};
  }

  static std::uint16_t store(Wire bytes, std::span<std::byte> into) noexcept {
    std::ranges::copy(bytes, into.begin());
    return static_cast<std::uint16_t>(bytes.size());
  }

  bool opened_ = false;
  Endpoint endpoint_;
  Export everything_;
  std::array<Pool, max_arenas> pools_;
  std::array<Range, 2 * max_arenas> metadata_{};
};

// Never destroyed. A forked child abandons its parent's.
constinit Service* current = nullptr;
constinit bool configured = false;

// Calls visit(local address, remote address, size) for each stretch that is whole on both sides,
// until that says false. Answers the bytes of all of them.
template <class Visit>
std::optional<std::size_t> for_each_stretch(const Transfer& transfer, Visit visit) {
  std::size_t total = 0;
  std::size_t local_done = 0;
  std::size_t remote_done = 0;
  auto local = transfer.local.begin();
  auto remote = transfer.remote.begin();
  while (local != transfer.local.end() && remote != transfer.remote.end()) {
    const std::size_t size = std::min(local->iov_len - local_done, remote->iov_len - remote_done);
    if (size != 0 &&
        !visit(static_cast<std::byte*>(local->iov_base) + local_done,
               reinterpret_cast<std::uintptr_t>(remote->iov_base) + remote_done, size)) {
      return std::nullopt;
    }
    total += size;
    if ((local_done += size) == local->iov_len) ++local, local_done = 0;
    if ((remote_done += size) == remote->iov_len) ++remote, remote_done = 0;
  }
  return total;
}

std::size_t size_of(const Transfer& transfer) noexcept {
  return *for_each_stretch(transfer, [](auto...) { return true; });
}

// `wanted` comes before the checks, so that a transfer for the kernel pays next to nothing.
template <class Wanted>
std::shared_ptr<PeerHeap> heap_of(pid_t pid, bool worth_connecting, Wanted wanted) noexcept {
  if (current == nullptr) return nullptr;
  bool due = false;
  std::shared_ptr<PeerHeap> heap = current->peers.find(pid, due);
  if (heap && !wanted(*heap)) return nullptr;
  if (heap && heap->gone()) heap.reset();
  if (!heap && due && worth_connecting && pid != ::getpid()) {
    current->worker.call([&heap, pid] { heap = current->peers.connect(current->endpoint(), pid); });
  }
  return heap && wanted(*heap) && heap->may_be_reached() ? heap : nullptr;
}

}  // namespace

Options start() noexcept {
  // Loading a plug-in could wait for the very thread that waits for us, in malloc(). And the kernel
  // is a better answer than a long wait for an owner that is stopped.
  const Result<void> checked = guarded([]() -> Result<void> {
    PINYARD_TRY(configure("plugin_path=\"\"\nshare.timeout_ms=2000\ncore_dump.full=false"));
    return settings::check();
  });
  if (!checked) {
    static constinit std::array<char, 512> problem{};
    checked.error().message().copy(problem.data(), problem.size() - 1);
    return {.problem = problem.data()};
  }
  configured = true;
  restart_in_child();
  return {.min_size = settings::heap_min_size.get(),
          .spare_bytes = settings::heap_spare_bytes.get(),
          .print_stats = settings::heap_print_stats.get()};
}

void restart_in_child() noexcept {
  // Not from malloc(), whose own handler may not have unlocked it yet.
  alignas(Service) static constinit std::array<std::byte, sizeof(Service)> storage{};
  if (configured) current = new (storage.data()) Service;
}

bool may_call() noexcept { return current != nullptr && current->worker.may_call(); }

bool stop() noexcept {
  if (current == nullptr || !current->worker.stop([] { current->close(); })) return false;
  current->unmap_metadata();
  return true;
}

std::optional<SharedPages> make_shared_pages(std::size_t size, std::size_t alignment) noexcept {
  if (current == nullptr) return std::nullopt;
  const auto make = [size, alignment] {
    auto made = current->add_arena(size, alignment);
    current->newest = made ? std::optional{*made} : std::nullopt;
  };
  return current->worker.call(make, longest_in_malloc) ? current->newest : std::nullopt;
}

void permissions_changed() noexcept {
  if (Advert* advert = current != nullptr ? current->advert.load() : nullptr) {
    ++advert->permission_changes;
  }
}

std::optional<std::size_t> copy_by_mapping(const Transfer& transfer) noexcept {
  const std::size_t total = size_of(transfer);
  if (total == 0) return std::nullopt;
  const auto heap = heap_of(transfer.pid, total >= least_to_connect_for, [&](const PeerHeap& peer) {
    return peer.is_in_an_arena(transfer.remote[0].iov_base);
  });
  if (!heap) return std::nullopt;
  const auto copied = for_each_stretch(transfer, [&](std::byte* local, auto remote, auto size) {
    std::byte* const mapped = heap->find(Range::of(remote, size), current->worker);
    if (mapped == nullptr || !transfer.is_usable(Range::of(local, size), !transfer.writes)) {
      return false;
    }
    copy_between_heaps(transfer.writes ? mapped : local, transfer.writes ? local : mapped, size);
    // The owner marks pages, and then moves them. If it has, the kernel does the copy again.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return heap->find(Range::of(remote, size), current->worker) != nullptr;
  });
  return heap->gone() ? std::nullopt : copied;
}

std::optional<std::size_t> copy_by_relay(const Transfer& transfer) noexcept {
  struct {
    const Transfer& transfer;
    std::shared_ptr<PeerHeap> heap;
    std::optional<std::size_t> copied;
  } request{transfer, heap_of(transfer.pid, true, std::mem_fn(&PeerHeap::allows_user)), {}};
  if (!request.heap) return std::nullopt;
  current->worker.call([&request] {
    const Transfer& asked = request.transfer;
    request.copied = for_each_stretch(asked, [&](std::byte* local, auto remote, auto size) {
      return request.heap->relay(remote, Buffer{local, size}, asked.writes);
    });
  });
  return request.copied;
}

}  // namespace pinyard::heap::service

// The linker sends this copy of pinyard's own calls here.
extern "C" {

// Its fork handlers would close its descriptors in the child, where those numbers are the
// program's.
int __wrap_pthread_atfork(void (*)(), void (*)(), void (*)()) { return 0; }

// No child may get the shared pages, even one whose fork runs no handler.
void* __real_mmap(void*, std::size_t, int, int, int, off_t);
void* __wrap_mmap(void* address, std::size_t size, int protection, int flags, int file,
                  off_t offset) {
  void* const mapped = __real_mmap(address, size, protection, flags, file, offset);
  if (mapped == MAP_FAILED || (flags & MAP_SHARED) == 0) return mapped;
  if (::madvise(mapped, size, MADV_DONTFORK) == 0) return mapped;
  ::munmap(mapped, size);
  return MAP_FAILED;
}
}
