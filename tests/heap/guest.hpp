// For tests that run under `pinyard run` themselves.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <memory>

#include "base/arithmetic.hpp"
#include "os/mapping.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"
#include "support/usage.hpp"

namespace pinyard::test {

// A block of malloc's.
class Heaped {
 public:
  Heaped(void* block, std::size_t size) : block_{static_cast<std::byte*>(block)}, size_{size} {}
  explicit Heaped(std::size_t size) : Heaped{std::malloc(size), size} {}
  static Heaped filled(std::size_t size, std::uint64_t seed);

  std::byte* data() const { return block_.get(); }
  std::span<std::byte> bytes() const { return {data(), size_}; }
  bool resize(std::size_t size);
  void reset() { block_.reset(); }

 private:
  struct Free {
    void operator()(void* block) const { std::free(block); }
  };
  std::unique_ptr<std::byte, Free> block_;
  std::size_t size_;
};

// The line of /proc/self/maps for this address, or nothing.
std::string mapping_at(const void* address);
bool is_shared(const void* address);
bool is_zeroes(std::span<const std::byte> bytes);

// The memory that this process's arenas take, whether or not it is mapped.
std::size_t arena_bytes();

// For a test that needs settings or limits from the start of its process. It runs the current test
// in a new one, after `prepare`, and says false. There, it says true.
bool is_restarted(const std::function<void()>& prepare);

// The sum, over the lines that heap.print_stats printed, of the figure after this word.
std::uint64_t reported(const std::string& text, const std::string& word);

}  // namespace pinyard::test
