// The addresses that libc has mapped, as the hooks saw it. Memory outside them came from a raw
// system call. Hooks call add() and remove(), which take no lock and allocate nothing.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/range.hpp"

namespace pinyard::watch {

// A bit for each 4 KiB. What it has no room to track counts as libc's.
class LibcMappings {
 public:
  // Counts all that is mapped now as libc's, since nobody can say otherwise. One call at a time.
  void take_stock() noexcept;
  [[nodiscard]] bool has_stock() const noexcept { return has_stock_.load(); }

  // remove() comes before the system call and add() after it, so that each thread changes only the
  // bits of pages that no other can have.
  void add(Range pages) noexcept { mark(pages, true); }
  void remove(Range pages) noexcept { mark(pages, false); }

  // True of any pages until has_stock().
  [[nodiscard]] bool contains(Range pages) const noexcept {
    return !has_stock() || is_marked(pages);
  }

  // The brk heap is libc's whoever moves the break; UCX does that by a raw call.
  void add_heap() noexcept;
  [[nodiscard]] bool in_heap(std::uintptr_t address) const noexcept {
    return Range{heap_begin_.load(), heap_end_.load()}.contains(address);
  }

 private:
  using Word = std::atomic<std::uint64_t>;
  using Slot = std::atomic<std::uint8_t>;  // none, all, or first_leaf plus the number of a leaf
  enum : std::uint8_t { none, all, first_leaf };

  static constexpr unsigned granule_bits = 12;
  static constexpr unsigned word_bits = granule_bits + 6;
  static constexpr unsigned leaf_bits = 30;
  static constexpr std::uintptr_t limit = std::uintptr_t{1} << 48;
  static constexpr std::size_t leaf_words = std::size_t{1} << (leaf_bits - word_bits);
  static constexpr unsigned leaf_count = 128;

  struct Table {  // fresh pages, which take memory only where they are written
    std::array<Slot, (limit >> leaf_bits)> slots;
    std::array<std::array<Word, leaf_words>, leaf_count> leaves;
  };

  void mark(Range pages, bool mapped) noexcept;
  void mark_within_leaf(Table& table, Range pages, bool mapped) noexcept;
  std::uint8_t new_leaf(Table& table, bool mapped) noexcept;
  [[nodiscard]] bool is_marked(Range pages) const noexcept;
  static std::uint64_t bits_of(std::uintptr_t begin, std::uintptr_t end) noexcept;

  std::atomic<Table*> table_{nullptr};
  std::atomic<bool> has_stock_{false};
  std::atomic<unsigned> leaves_used_{0};
  std::atomic<std::uintptr_t> heap_begin_{0};
  std::atomic<std::uintptr_t> heap_end_{0};  // the highest break that add_heap() has met
};

// The addresses that brk() could take away.
Range below_the_break() noexcept;

}  // namespace pinyard::watch
