// The heaps of other processes, by pid.
#pragma once

#include <list>
#include <map>
#include <memory>

#include "advert.hpp"
#include "worker.hpp"

namespace pinyard::heap::service {

// One process's heap. Only the worker makes and ends it, and calls what may use a descriptor.
class PeerHeap {
 public:
  static Result<std::shared_ptr<PeerHeap>> connect(Endpoint& endpoint, pid_t pid);

  [[nodiscard]] bool is_in_an_arena(const void* remote) const noexcept;

  // Where these bytes of the owner are mapped, if they are plain shared ones now.
  std::byte* find(Range remote, Worker& worker) noexcept;

  [[nodiscard]] bool gone() const noexcept { return views_[0].stale(); }
  bool may_be_reached() noexcept;
  [[nodiscard]] bool allows_user() const noexcept { return advert().allows_user; }

  // On the worker.
  bool relay(std::uintptr_t remote, Buffer local, bool writes) noexcept;

 private:
  [[nodiscard]] const Advert& advert() const noexcept {
    return *reinterpret_cast<const Advert*>(advert_.data());
  }
  [[nodiscard]] std::span<const Advert::Arena> arenas() const noexcept {
    return {advert().arenas.data(), std::min<std::size_t>(advert().arena_count.load(), max_arenas)};
  }
  Result<void> map_arena(std::size_t index);

  pid_t pid_ = 0;
  os::Mapping advert_;
  Peer peer_;
  std::array<View, max_arenas> views_;
  std::array<Advert::Arena, max_arenas> checked_{};  // copies, since the owner can write its own
  std::array<std::atomic<std::byte*>, max_arenas> mapped_{};  // each publishes the two above
  std::atomic<std::uint32_t> unmappable_{0};                  // a bit for each arena
  std::atomic<std::uint64_t> permitted_{0};                   // when the kernel last agreed
};

class Peers {
 public:
  // Null if that process is not known to have had a heap. `due` says whether to look again.
  std::shared_ptr<PeerHeap> find(pid_t pid, bool& due) noexcept;

  // These run on the worker.
  std::shared_ptr<PeerHeap> connect(Endpoint* endpoint, pid_t pid);
  bool drop_gone();  // false once there is nothing left to watch
  void drop_all();

 private:
  struct Entry {
    std::shared_ptr<PeerHeap> heap;
    std::chrono::milliseconds retry_at{};
    std::chrono::milliseconds pause{};
  };

  Mutex mutex_;
  std::map<pid_t, Entry> entries_ PINYARD_GUARDED_BY(mutex_);
  std::list<std::shared_ptr<PeerHeap>> heaps_;  // the worker's, so the last reference is too
};

}  // namespace pinyard::heap::service
