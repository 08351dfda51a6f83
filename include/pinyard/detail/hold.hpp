// An entry of a range store, and the hold that keeps it alive. Not part of the interface.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <pinyard/detail/export.hpp>

namespace pinyard::detail {

// One word says what an entry is, so that one comparison matches it. The store owns these bits;
// all the others, the traits, belong to its user.
inline constexpr std::uint64_t state_live = 1U << 0U;      // a lookup without the lock may hold it
inline constexpr std::uint64_t state_stale = 1U << 1U;     // what it stood for is gone
inline constexpr std::uint64_t state_marked = 1U << 2U;    // to be evicted unless someone holds it
inline constexpr std::uint64_t state_retiring = 1U << 3U;  // its holders are yet to be counted
inline constexpr unsigned first_trait_bit = 4;

struct Match {
  std::uint64_t mask = 0;
  std::uint64_t want = 0;

  [[nodiscard]] constexpr bool accepts(std::uint64_t state) const noexcept {
    return (state & mask) == want;
  }
};

// What a hit reads of an entry. The store keeps the rest in other cache lines, so that many entries
// fit the processor's caches.
//
// The user's payload follows it in memory. An entry's memory is only ever reused for another entry
// of the same store, so `state` may be read through a pointer of any age. The plain fields are
// stable only for a holder.
struct Entry {
  std::atomic<std::uint64_t> state{0};
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  std::atomic<std::uint32_t> references{0};  // counted holds, and one while the store keeps it
  std::atomic<bool> used{false};             // held since the eviction sweep last passed
  std::uint8_t words_to_cold = 0;            // the rest lies so many words before
  std::uint8_t retention = 0;
  std::uint8_t place = 0;

  // False for an empty or wrapping range.
  [[nodiscard]] bool covers(std::uintptr_t address, std::size_t size) const noexcept {
    const std::uintptr_t past = address + size;
    return __builtin_expect(address < past, 1) && __builtin_expect(begin <= address, 1) &&
           __builtin_expect(past <= end, 1);
  }
};

constexpr std::size_t payload_offset(std::size_t alignment) noexcept {
  return (sizeof(Entry) + alignment - 1) & ~(alignment - 1);  // a power of two
}

inline void* payload_of(Entry& entry, std::size_t alignment) noexcept {
  return reinterpret_cast<std::byte*>(&entry) + payload_offset(alignment);
}

struct Hazards;

// Where one thread announces one hold. Slots are never freed, so a release may read `claim` even
// though the store may be gone the moment `held` is cleared.
struct alignas(32) Slot {
  std::atomic<Entry*> held{nullptr};
  std::atomic<Entry*> claim{nullptr};  // a reference that the store took on the holder's behalf
  Hazards* home = nullptr;             // whose list of spares it returns to; null if it is on none
  Slot* next_spare = nullptr;

  // Pairs with the release in Hold::vacate(), which may have run on another thread.
  [[nodiscard]] bool is_vacant() const noexcept {
    return held.load(std::memory_order_acquire) == nullptr;
  }
};

// A small number that this thread has to itself. It is 0, which has no slots, until the thread
// first needs one, and stays 0 where holds need real fences.
PINYARD_EXPORT extern constinit thread_local std::uint32_t thread_index
    [[gnu::tls_model("initial-exec")]];

// Where this thread last took a spare slot, or null. So its `thread` is this thread's index.
PINYARD_EXPORT extern constinit thread_local Hazards* recent_hazards
    [[gnu::tls_model("initial-exec")]];

// One thread's hazard pointers in one store. Only that thread announces holds or changes the list.
struct alignas(64) Hazards {
  Slot first;  // serves whenever it is vacant, so that a lone hold needs no list
  // Vacant slots. One that another thread has vacated is missing until this list runs out.
  Slot* spares = nullptr;
  std::atomic<std::uint64_t> hits{0};
  alignas(64) std::uint32_t thread = 0;  // set once; apart, since other threads' releases read it

  [[gnu::always_inline]] Slot* take_spare() noexcept {  // there must be one
    recent_hazards = this;
    return std::exchange(spares, spares->next_spare);
  }
  [[gnu::always_inline]] void add_spare(Slot& slot) noexcept {
    slot.next_spare = spares;
    spares = &slot;
  }
};

PINYARD_EXPORT void release_claim(Slot& slot) noexcept;
PINYARD_EXPORT void drop_reference(Entry& entry) noexcept;

// Keeps an entry from being disposed of: by a slot, which costs plain stores, or else by a count.
class Hold {
 public:
  Hold() noexcept = default;
  Hold(Entry* entry, Slot* slot) noexcept : entry_(entry), slot_(slot) {}
  Hold(Hold&& other) noexcept
      : entry_(std::exchange(other.entry_, nullptr)), slot_(std::exchange(other.slot_, nullptr)) {}
  [[gnu::always_inline]] Hold& operator=(Hold&& other) noexcept {
    Hold taken(std::move(other));
    std::swap(entry_, taken.entry_);
    std::swap(slot_, taken.slot_);
    return *this;
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  [[gnu::always_inline]] ~Hold() {
    if (slot_ != nullptr) [[likely]] {
      vacate(*slot_);
    } else if (entry_ != nullptr) {
      drop_reference(*entry_);
    }
  }

  explicit operator bool() const noexcept { return entry_ != nullptr; }
  [[nodiscard]] Entry& entry() const noexcept { return *entry_; }
  [[gnu::always_inline]] void reset() noexcept { const Hold ended(std::move(*this)); }

  // The hold as one word, for a C handle. from_handle() undoes it, once.
  [[nodiscard]] void* into_handle() && noexcept {
    Entry* entry = std::exchange(entry_, nullptr);
    Slot* slot = std::exchange(slot_, nullptr);
    if (slot != nullptr || entry == nullptr) [[likely]] {
      return slot;
    }
    return reinterpret_cast<std::byte*>(entry) + 1;
  }
  static Hold from_handle(void* handle) noexcept {
    if (handle == nullptr) {
      return {};
    }
    return {&entry_of(handle), is_counted(handle) ? nullptr : static_cast<Slot*>(handle)};
  }
  static Entry& entry_of(void* handle) noexcept {
    return is_counted(handle) ? *reinterpret_cast<Entry*>(static_cast<std::byte*>(handle) - 1)
                              : *static_cast<Slot*>(handle)->held.load(std::memory_order_relaxed);
  }

  // For interfaces that release by the entry alone, through drop_reference(). Costs an atomic add.
  [[nodiscard]] Entry& into_reference() && noexcept {
    Entry& entry = *std::exchange(entry_, nullptr);
    if (Slot* slot = std::exchange(slot_, nullptr)) {
      entry.references.fetch_add(1, std::memory_order_relaxed);  // published by vacate()
      vacate(*slot);
    }
    return entry;
  }

  [[gnu::always_inline]] static void vacate(Slot& slot) noexcept {
    // First, while the hold still keeps the store and its Hazards alive.
    if (slot.home != nullptr) return_to_spares(slot);
    // Pairs with the acquire in HazardList: the holder's reads precede disposal.
    slot.held.store(nullptr, std::memory_order_release);
    // Pairs with the heavy fence in HazardList::claim_retiring(): either the store sees the slot
    // empty, or this thread sees its claim.
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (slot.claim.load(std::memory_order_relaxed) != nullptr) [[unlikely]] {
      release_claim(slot);
    }
  }

 private:
  // With thousands held, the slot is slow to load. An address that came from it would make the next
  // hit wait for that load, so the compiler is kept from seeing that the two addresses are equal.
  [[gnu::always_inline]] static void return_to_spares(Slot& slot) noexcept {
    Hazards* recent = recent_hazards;
    const bool is_home = recent == slot.home;
    asm("" : "+r"(recent));
    if (is_home) [[likely]] {
      recent->add_spare(slot);
    } else if (slot.home->thread == thread_index) {
      slot.home->add_spare(slot);
    }
  }

  static bool is_counted(const void* handle) noexcept {
    return (reinterpret_cast<std::uintptr_t>(handle) & 1U) != 0;
  }

  Entry* entry_ = nullptr;
  Slot* slot_ = nullptr;
};

}  // namespace pinyard::detail
