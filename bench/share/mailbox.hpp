// For contenders that only copy: a second process, and a flag that says "it is ready".
#pragma once

#include <sched.h>

#include <array>
#include <atomic>

#include "pool/partner.hpp"
#include "share/ping_pong.hpp"

namespace bench {

// One side's view of the memory that both share.
class Mailbox {
 public:
  struct Note {
    std::size_t size;
    std::array<std::byte, 1024> bytes;
  };
  struct Half {
    alignas(128) std::atomic<std::uint64_t> signals;
    alignas(128) std::array<Note, 2> notes;
  };

  Mailbox(Half* halves, int own) : side{own}, own_{halves[own]}, other_{halves[1 - own]} {
    pin_to_core();
  }

  void signal() { own_.signals.store(++sent_, std::memory_order_release); }
  void await() {
    ++awaited_;
    while (other_.signals.load(std::memory_order_acquire) < awaited_) {
    }
  }

  // Gives the other side some bytes, and returns what it gave. Twice at most.
  std::span<const std::byte> exchange(std::span<const std::byte> bytes) {
    Note& note = own_.notes.at(sent_);
    note.size = bytes.size();
    std::memcpy(note.bytes.data(), bytes.data(), bytes.size());
    const Note& answer = other_.notes.at(sent_);
    signal();
    await();
    return {answer.bytes.data(), answer.size};
  }

  const int side;

 private:
  // As mpirun does with its ranks.
  void pin_to_core() const {
    for (int core = 0, found = 0; core < CPU_SETSIZE; ++core) {
      if (!CPU_ISSET(core, &allowed_cores) || found++ != side) continue;
      cpu_set_t one{};
      CPU_SET(core, &one);
      require(::sched_setaffinity(0, sizeof one, &one) == 0, "sched_setaffinity");
    }
  }

  static inline const cpu_set_t allowed_cores = [] {
    cpu_set_t cores{};
    ::sched_getaffinity(0, sizeof cores, &cores);
    return cores;
  }();

  Half& own_;
  Half& other_;
  std::uint64_t sent_ = 0;
  std::uint64_t awaited_ = 0;
};

// Each side makes a Rank{mailbox, size, arguments...}.
template <class Rank, class... Arguments>
void run_ping_pong(benchmark::State& state, Arguments... arguments) {
  const auto size = static_cast<std::size_t>(state.range(0));
  auto* halves = static_cast<Mailbox::Half*>(shared_memory(2 * sizeof(Mailbox::Half)));
  const Partner partner{[&](auto ready) {
    Mailbox mailbox{halves, 1};
    ready();
    Rank rank{mailbox, size, arguments...};
    pong(rank, INT64_MAX);
  }};
  Mailbox mailbox{halves, 0};
  Rank rank{mailbox, size, arguments...};
  ping(rank, state);
}

}  // namespace bench
