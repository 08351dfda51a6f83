// Reading and writing machine code, for each instruction set.
#pragma once

#include <atomic>
#include <cstring>
#include <span>

#include "base/range.hpp"

namespace pinyard::watch::arch {

template <class T>
T* code_at(std::uintptr_t address) noexcept {
  return reinterpret_cast<T*>(address);
}

template <class Pattern>
bool holds(std::uintptr_t address, const Pattern& pattern) noexcept {
  return std::memcmp(code_at<void>(address), &pattern, sizeof pattern) == 0;
}

// Changes an aligned word of running code; `publish` makes every core fetch it anew. The second
// store is for QEMU, which ignores that and can keep what another core translated during the first.
template <class Word, class Publish>
void store_code(std::uintptr_t address, Word value, Publish publish) noexcept {
  const std::atomic_ref word{*code_at<Word>(address)};
  word.store(value);
  publish();
  word.store(value);
}

// The first occurrence at a multiple of `alignment`, or an empty range.
template <class Pattern>
Range find_code(Range code, const Pattern& pattern, std::size_t alignment = 1) noexcept {
  while (!code.empty()) {
    const void* found = memmem(code.pointer(), code.size(), &pattern, sizeof pattern);
    if (found == nullptr) break;
    const Range match = Range::of(found, sizeof pattern);
    if (match.begin % alignment == 0) return match;
    code.begin = match.begin + 1;
  }
  return {};
}

// Adds the instruction that indirect calls must land on, if it precedes the body.
template <class Instruction>
Range with_landing_pad(Range body, Range text, const Instruction& pad) noexcept {
  const std::uintptr_t before = body.begin - sizeof pad;
  return !body.empty() && text.contains(before) && holds(before, pad) ? Range{before, body.end}
                                                                      : body;
}

}  // namespace pinyard::watch::arch
