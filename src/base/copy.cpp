#include "base/copy.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace pinyard {
namespace {

// A C++ fence orders ordinary memory only; it need not drain write-combining buffers.
void device_fence() noexcept {
#if defined(__x86_64__)
  asm volatile("mfence" ::: "memory");
#elif defined(__aarch64__)
  asm volatile("dsb sy" ::: "memory");
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

// Calls access(word, offset) for each of the widest aligned words that tile the window's range.
// Both fences are needed in both directions: a write may tell the device of data in ordinary
// memory, and a read may learn of it.
template <class Visitor>
void for_each_word(std::uintptr_t window, std::size_t size, Visitor access) noexcept {
  std::size_t offset = 0;
  const auto step = [&]<class Word>(Word) {
    const std::uintptr_t address = window + offset;
    if (address % sizeof(Word) != 0 || size - offset < sizeof(Word)) return false;
    access(reinterpret_cast<volatile Word*>(address), offset);
    offset += sizeof(Word);
    return true;
  };
  device_fence();
  while (step(std::uint64_t{}) || step(std::uint32_t{}) || step(std::uint16_t{}) ||
         step(std::uint8_t{})) {
  }
  device_fence();
}

}  // namespace

void copy_to_window(std::uintptr_t window, const void* from, std::size_t size) noexcept {
  for_each_word(window, size, [from]<class Word>(volatile Word* word, std::size_t offset) {
    Word value;
    std::memcpy(&value, static_cast<const std::byte*>(from) + offset, sizeof value);
    *word = value;
  });
}

void copy_from_window(void* to, std::uintptr_t window, std::size_t size) noexcept {
  for_each_word(window, size, [to]<class Word>(volatile Word* word, std::size_t offset) {
    const Word value = *word;
    std::memcpy(static_cast<std::byte*>(to) + offset, &value, sizeof value);
  });
}

void copy_between_windows(std::uintptr_t to, std::uintptr_t from, std::size_t size) noexcept {
  std::byte staging[4096];
  for (std::size_t done = 0; done < size;) {
    const std::size_t piece = std::min(sizeof staging, size - done);
    const std::size_t offset = to > from ? size - done - piece : done;
    copy_from_window(staging, from + offset, piece);
    copy_to_window(to + offset, staging, piece);
    done += piece;
  }
}

}  // namespace pinyard
