// Telling a forked child from the process that made an object.
#pragma once

#include <atomic>
#include <cstdint>

#include <pinyard/result.hpp>

#include "base/failure.hpp"
#include "os/mapping.hpp"

namespace pinyard::os {

// Points to a word that reads 0 in a new child, even one forked by a raw system call.
extern constinit std::atomic<std::atomic<std::uint64_t>*> generation_word;

// Never 0, and never that of an ancestor.
std::uint64_t process_generation() noexcept;

// A member of each object that must be inert in a forked child.
class ForkMark {
 public:
  bool inherited() const noexcept {
    const auto* word = generation_word.load(std::memory_order_relaxed);
    return word->load(std::memory_order_relaxed) != generation_;
  }

 private:
  std::uint64_t generation_ = process_generation();
};

// The Error for using `what` ("pool") after fork().
[[gnu::cold]] Error forked_error(const char* what) noexcept;

// One T for each process, made at first use and never destroyed. A forked child makes its own and
// abandons its parent's, whose locks may be held. Racing first uses may construct a spare T.
template <class T>
class PerProcess {
 public:
  // May throw std::bad_alloc, at first use only.
  T& operator*() {
    // Pairs with the compare-and-swap below: the T is fully constructed.
    Slot* slot = slot_.load(std::memory_order_acquire);
    if (slot != nullptr && !slot->mark.inherited()) [[likely]] {
      return slot->value;
    }
    auto* fresh = new Slot{slot};
    if (!slot_.compare_exchange_strong(slot, fresh, std::memory_order_acq_rel)) {
      delete fresh;
      return slot->value;
    }
    if constexpr (sizeof(T) >= 256 * KiB) leave_out_of_core_dumps(Range::of(fresh, sizeof *fresh));
    return fresh->value;
  }
  T* operator->() { return &**this; }

  // Null if this process has not used it yet.
  T* existing() noexcept {
    Slot* slot = slot_.load(std::memory_order_acquire);
    return slot != nullptr && !slot->mark.inherited() ? &slot->value : nullptr;
  }

 private:
  struct Slot {
    explicit Slot(Slot* inherited) : parents{inherited} {}
    Slot* parents;  // stays reachable, for leak checkers
    ForkMark mark;
    T value{};
  };
  std::atomic<Slot*> slot_{nullptr};
};

}  // namespace pinyard::os
