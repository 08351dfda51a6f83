// The three ways to make a memory system call, and memory to make it on.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "os/mapping.hpp"

namespace pinyard::test {

using Bytes = std::span<std::byte>;

enum class Via { libc, syscall, instruction };

inline constexpr int read_write = PROT_READ | PROT_WRITE;
inline constexpr int private_anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

// The result, or -errno.
long call(Via via, long number, const void* address, long b = 0, long c = 0, long d = 0,
          long e = 0);

// Private anonymous memory; throws on failure.
Bytes map(Via via, std::size_t size, void* address = nullptr, int flags = 0);
void unmap(Via via, Bytes memory);

// Fills a hole again behind the hooks' back, so that only news of the loss can save a cache.
void refill(Bytes hole, int flags = 0);

// Something else took an address that a test meant to use again; it can start over.
struct Disturbed {};

// Private memory between inaccessible fences: it merges with nothing, and a hole in it is too small
// for most other mappings.
class Plot {
 public:
  explicit Plot(std::size_t size, std::size_t alignment = 0);
  Bytes bytes() const { return bytes_; }

 private:
  os::Mapping fenced_;
  Bytes bytes_;
};

// A child made without libc, so that no fork handler runs. It only sleeps.
class IdleClone {
 public:
  IdleClone();
  IdleClone(const IdleClone&) = delete;
  IdleClone& operator=(const IdleClone&) = delete;
  ~IdleClone();

 private:
  int pid_;
};

inline std::size_t pages(std::size_t count) { return count * os::page_size(); }
Bytes whole_pages_in(void* block, std::size_t size);

}  // namespace pinyard::test
