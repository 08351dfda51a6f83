// A real device behind a cache. It moves bytes through whatever registration it is handed.
#pragma once

#include <memory>

#include <pinyard/cache.hpp>

#include "support/uring.hpp"
#include "watch/memory.hpp"

namespace pinyard::test {

// This machine cannot take a route, or its device cannot pin that kind of memory.
struct Unavailable {
  const char* why;
};

class Judge {
 public:
  virtual ~Judge() = default;

  // Acquires the memory, has the device read it and then write it, and releases it. True if the
  // device and the processor saw the same bytes both times.
  bool agrees_on(Bytes memory);

  virtual bool has_cached(Bytes memory) = 0;
  virtual void forget_all() = 0;

  // At least four pages, on the kernels that the tests run on.
#if defined(__x86_64__)
  static constexpr std::size_t largest = 16 * KiB;
#else
  static constexpr std::size_t largest = 64 * KiB;
#endif

 private:
  // Copies `memory` to `seen`, and then `news` to `memory`.
  virtual void exchange(Bytes memory, Bytes seen, Bytes news) = 0;

  std::uint64_t seed_ = 0;
};

template <class Key>
class JudgeWithCache : public Judge {
 public:
  bool has_cached(Bytes memory) final {
    return static_cast<bool>(cache_.find(memory, Access::all));
  }
  void forget_all() final { cache_.evict(); }

 protected:
  Cache<Key> cache_;
};

std::unique_ptr<Judge> make_uring_judge(Watch mode);
std::unique_ptr<Judge> make_verbs_judge(Watch mode);

}  // namespace pinyard::test
