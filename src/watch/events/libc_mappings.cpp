#include "watch/events/libc_mappings.hpp"

#include <sys/syscall.h>

#include <algorithm>

#include "os/mapping.hpp"
#include "watch/events/areas.hpp"
#include "watch/events/kernel.hpp"

namespace pinyard::watch {
namespace {

// Where the unit of 2^bits bytes that holds `address` ends, or `end` if that is sooner.
constexpr std::uintptr_t unit_end(std::uintptr_t address, unsigned bits, std::uintptr_t end) {
  return std::min(((address >> bits) + 1) << bits, end);
}

}  // namespace

Range below_the_break() noexcept { return {0, align_up(kernel(SYS_brk, 0), os::page_size())}; }

void LibcMappings::take_stock() noexcept {
  if (table_.load() == nullptr) {
    auto pages =
        os::Mapping::create({.size = sizeof(Table), .flags = MAP_NORESERVE, .table = true});
    if (!pages) return;
    table_.store(static_cast<Table*>(pages->release().pointer()));
  }
  const std::uintptr_t heap_end = below_the_break().end;
  std::uintptr_t heap_begin = heap_end;
  Range run;  // of adjacent areas
  AreaScan scan;
  for (auto area = scan.next(0); area; area = scan.next(run.end)) {
    run = area->range.begin == run.end ? run.hull(area->range) : area->range;
    add(area->range);
    if (area->range.contains(heap_end - 1)) heap_begin = run.begin;
  }
  heap_begin_.store(heap_begin);
  add_heap();
  has_stock_.store(!scan.failed());
}

void LibcMappings::add_heap() noexcept {
  const std::uintptr_t end = below_the_break().end;
  std::uintptr_t known = heap_end_.load();
  add({std::max(known, heap_begin_.load()), end});
  while (known < end && !heap_end_.compare_exchange_weak(known, end)) continue;
}

// For a range within one word.
std::uint64_t LibcMappings::bits_of(std::uintptr_t begin, std::uintptr_t end) noexcept {
  constexpr std::uint64_t ones = ~std::uint64_t{0};
  return ones << (begin >> granule_bits) % 64 & ones >> (63 - ((end - 1) >> granule_bits) % 64);
}

// The bits need no order of their own: whoever asks about pages has got them from their mapper.
void LibcMappings::mark(Range pages, bool mapped) noexcept {
  Table* const table = table_.load();
  if (table == nullptr || pages.end > limit) return;
  for (std::uintptr_t at = pages.begin; at < pages.end;) {
    const std::uintptr_t end = unit_end(at, leaf_bits, pages.end);
    mark_within_leaf(*table, {at, end}, mapped);
    at = end;
  }
}

void LibcMappings::mark_within_leaf(Table& table, Range pages, bool mapped) noexcept {
  Slot& slot = table.slots[pages.begin >> leaf_bits];
  const std::uint8_t uniform = mapped ? all : none;
  std::uint8_t state = slot.load();
  while (state < first_leaf) {
    if (state == uniform) return;
    const std::uint8_t next = pages.size() >> leaf_bits != 0 ? uniform : new_leaf(table, !mapped);
    if (!slot.compare_exchange_strong(state, next)) continue;
    if (next < first_leaf) return;
    state = next;
  }
  for (std::uintptr_t at = pages.begin; at < pages.end;) {
    const std::uintptr_t end = unit_end(at, word_bits, pages.end);
    const std::uint64_t bits = bits_of(at, end);
    Word& word = table.leaves[state - first_leaf][(at >> word_bits) % leaf_words];
    if (~bits == 0) {
      word.store(mapped ? bits : 0, std::memory_order_relaxed);
    } else {
      mapped ? word.fetch_or(bits) : word.fetch_and(~bits);
    }
    at = end;
  }
}

// Its slot's value; `all` if none is left.
std::uint8_t LibcMappings::new_leaf(Table& table, bool mapped) noexcept {
  const unsigned leaf = leaves_used_.load() < leaf_count ? leaves_used_.fetch_add(1) : leaf_count;
  if (leaf >= leaf_count) return all;
  if (mapped) {
    for (Word& word : table.leaves[leaf]) word.store(~std::uint64_t{0}, std::memory_order_relaxed);
  }
  return static_cast<std::uint8_t>(first_leaf + leaf);
}

bool LibcMappings::is_marked(Range pages) const noexcept {
  const Table& table = *table_.load();
  if (pages.end > limit) return true;
  for (std::uintptr_t at = pages.begin; at < pages.end;) {
    const std::uint8_t state = table.slots[at >> leaf_bits].load();
    if (state < first_leaf) {
      if (state == none) return false;
      at = unit_end(at, leaf_bits, pages.end);
      continue;
    }
    const Word& word = table.leaves[state - first_leaf][(at >> word_bits) % leaf_words];
    const std::uint64_t missing = ~word.load(std::memory_order_relaxed);
    const std::uintptr_t end = unit_end(at, word_bits, pages.end);
    if (missing != 0 && (missing & bits_of(at, end)) != 0) return false;
    at = end;
  }
  return true;
}

}  // namespace pinyard::watch
