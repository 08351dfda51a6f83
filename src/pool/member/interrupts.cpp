#include "pool/member/interrupts.hpp"

namespace pinyard::pool {
namespace {

constexpr std::uint64_t interrupt_pending = 1;
constexpr std::uint64_t one_wait = 2;
constexpr std::uint64_t one_epoch = std::uint64_t{1} << 32;

bool has_waits(std::uint64_t word) noexcept { return word % one_epoch >= one_wait; }

// Returns the word as it was.
template <class Change>
std::uint64_t change_word(std::atomic<std::uint64_t>& word, Change change) noexcept {
  std::uint64_t seen = word.load();
  while (!word.compare_exchange_weak(seen, change(seen))) {
  }
  return seen;
}

}  // namespace

void Interrupts::raise() noexcept {
  change_word(word_, [](std::uint64_t word) {
    return has_waits(word) ? word + one_epoch : word | interrupt_pending;
  });
}

Interrupts::Wait::Wait(Interrupts& interrupts) noexcept : interrupts_(interrupts) {
  const std::uint64_t before = change_word(
      interrupts_.word_, [](std::uint64_t word) { return (word & ~interrupt_pending) + one_wait; });
  epoch_ = static_cast<std::uint32_t>(before / one_epoch - (before & interrupt_pending));
}

Interrupts::Wait::~Wait() {
  change_word(interrupts_.word_, [this](std::uint64_t word) {
    const bool missed = !seen_ && word / one_epoch != epoch_;
    return (word - one_wait) | (missed ? interrupt_pending : 0);
  });
}

bool Interrupts::Wait::interrupted() noexcept {
  seen_ = interrupts_.word_.load() / one_epoch != epoch_;
  return seen_;
}

}  // namespace pinyard::pool
