#include "peers.hpp"

#include <bit>
#include <ctime>

#include "base/failure.hpp"
#include "os/futex.hpp"

namespace pinyard::heap::service {
namespace {

using namespace std::chrono_literals;

constexpr auto permission_lasts = 8ms;
constexpr auto longest_pause = 4000ms;  // between two looks at a process that had no heap

std::chrono::milliseconds coarse_now() noexcept {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::milliseconds{now.tv_sec * 1000 + now.tv_nsec / 1'000'000};
}

}  // namespace

Result<std::shared_ptr<PeerHeap>> PeerHeap::connect(Endpoint& endpoint, pid_t pid) {
  auto advert = find_advert(pid);
  PINYARD_TRY(advert);
  auto heap = std::make_shared<PeerHeap>();
  heap->pid_ = pid;
  heap->advert_ = std::move(*advert);
  if (!heap->may_be_reached()) return Error::literal(Errc::denied, "the kernel refuses");
  auto peer = endpoint.connect(heap->advert().address());
  PINYARD_TRY(peer);
  heap->peer_ = std::move(*peer);
  PINYARD_TRY(heap->map_arena(0));
  return heap;
}

Result<void> PeerHeap::map_arena(std::size_t index) {
  if (views_[index]) return {};
  const Advert::Arena arena = advert().arenas[index];
  auto view = arena.is_sound()
                  ? peer_.map(advert().handle(), arena.states, arena.pages.end - arena.states,
                              Access::remote_read | Access::remote_write)
                  : Error::literal(Errc::corrupt, "the advert was overwritten");
  if (!view && view.error().code() != Errc::timed_out) unmappable_ |= 1U << index;
  PINYARD_TRY(view);
  views_[index] = std::move(*view);
  checked_[index] = arena;
  mapped_[index].store(reinterpret_cast<std::byte*>(views_[index].buffer().address()));
  return {};
}

bool PeerHeap::is_in_an_arena(const void* remote) const noexcept {
  return std::ranges::any_of(arenas(), [remote](const Advert::Arena& arena) {
    return arena.pages.contains(reinterpret_cast<std::uintptr_t>(remote));
  });
}

std::byte* PeerHeap::find(Range remote, Worker& worker) noexcept {
  for (std::size_t index = 0; index < arenas().size(); ++index) {
    if (!arenas()[index].pages.contains(remote)) continue;
    if (mapped_[index].load() == nullptr && (unmappable_.load() >> index & 1U) == 0) {
      worker.call([this, index] { (void)map_arena(index); });
    }
    std::byte* const block = mapped_[index].load();
    const Advert::Arena& arena = checked_[index];
    if (block == nullptr || !arena.pages.contains(remote)) return nullptr;
    const int shift = std::countr_zero(os::page_size());
    const std::size_t first = (remote.begin - arena.pages.begin) >> shift;
    const std::size_t last = (remote.end - 1 - arena.pages.begin) >> shift;
    if (are_plain(reinterpret_cast<const std::uint8_t*>(block) + first, last - first + 1)) {
      return block + (remote.begin - arena.states);
    }
  }
  return nullptr;
}

// Asking each time would cost a third of a short transfer. The owner reports what it changes on
// purpose; the clock bounds all else, such as a change of user on either side.
bool PeerHeap::may_be_reached() noexcept {
  const std::uint64_t moment = static_cast<std::uint64_t>(coarse_now() / permission_lasts) << 20U ^
                               advert().permission_changes.load();
  if (permitted_.load() == moment) return true;
  if (!may_reach(pid_, advert())) return false;
  permitted_.store(moment);
  return true;
}

bool PeerHeap::relay(std::uintptr_t remote, Buffer local, bool writes) noexcept {
  const Wire handle = advert().handle();
  return static_cast<bool>(writes ? peer_.write(handle, remote, local)
                                  : peer_.read(handle, remote, local));
}

std::shared_ptr<PeerHeap> Peers::find(pid_t pid, bool& due) noexcept {
  const Lock lock{mutex_};
  const auto found = entries_.find(pid);
  due = found == entries_.end() || found->second.heap || coarse_now() >= found->second.retry_at;
  return found != entries_.end() ? found->second.heap : nullptr;
}

std::shared_ptr<PeerHeap> Peers::connect(Endpoint* endpoint, pid_t pid) {
  bool due = false;
  if (auto known = find(pid, due); known ? !known->gone() : !due) return known;
  std::shared_ptr<PeerHeap> heap;
  if (endpoint != nullptr) heap = PeerHeap::connect(*endpoint, pid).value_or(nullptr);
  if (heap) heaps_.push_back(heap);
  const Lock lock{mutex_};
  Entry& entry = entries_[pid];
  entry.heap = heap;
  entry.pause = heap ? 0ms : std::min(2 * entry.pause + 1ms, longest_pause);
  entry.retry_at = coarse_now() + entry.pause;
  return heap;
}

bool Peers::drop_gone() {
  bool watching = false;
  {
    const Lock lock{mutex_};
    std::erase_if(entries_, [now = coarse_now()](const auto& each) {
      const Entry& entry = each.second;
      return entry.heap ? entry.heap->gone() : now > entry.retry_at + longest_pause;
    });
    watching = !entries_.empty();
  }
  std::erase_if(heaps_, [](const auto& heap) { return heap.use_count() == 1; });
  return watching || !heaps_.empty();
}

// A heap that a thread is still using is left for good: only the worker could end it.
void Peers::drop_all() {
  {
    const Lock lock{mutex_};
    entries_.clear();
  }
  drop_gone();
  (void)new std::list{std::exchange(heaps_, {})};
}

}  // namespace pinyard::heap::service
