#pragma once

#include <atomic>
#include <cstdint>

namespace pinyard::component {

// A word in shared memory that tells others to leave a range alone, as a hazard pointer does.
// Whoever has set one then checks that its export is still live; whoever would free the range ends
// the export first, and then looks at the words. It may be empty, and is released once.
class Hazard {
 public:
  using Word = std::atomic<std::uint64_t>;

  Hazard() noexcept = default;
  static Hazard exact(Word& word) noexcept { return Hazard{&word}; }
  // One count in a word that stands for all of the memory.
  static Hazard counted(Word& count) noexcept {
    return Hazard{reinterpret_cast<char*>(&count) + 1};
  }

  explicit Hazard(void* handle) noexcept : handle_{handle} {}
  void* handle() const noexcept { return handle_; }
  explicit operator bool() const noexcept { return handle_ != nullptr; }
  bool is_exact() const noexcept { return *this && bits() % 2 == 0; }

  // The releases pair with the loads of whoever frees the range: our accesses come first.
  void release() const noexcept {
    if (is_exact()) [[likely]] {
      word().store(0, std::memory_order_release);
    } else if (*this) {
      word().fetch_sub(1, std::memory_order_release);
    }
  }

  // These two are for an exact one. Its word stays its borrower's after the release, and may be set
  // again if no other range has taken it. Sequentially consistent: the look at the export follows.
  std::uint64_t value() const noexcept { return word().load(std::memory_order_relaxed); }
  [[nodiscard]] bool set_again(std::uint64_t value) const noexcept {
    std::uint64_t vacant = 0;
    return word().compare_exchange_strong(vacant, value);
  }

 private:
  std::uintptr_t bits() const noexcept { return reinterpret_cast<std::uintptr_t>(handle_); }
  Word& word() const noexcept { return *reinterpret_cast<Word*>(bits() & ~std::uintptr_t{1}); }

  void* handle_ = nullptr;
};

}  // namespace pinyard::component
