// The cache's cases as a C program meets them: two calls into the shared library for each use.
#include <cstdlib>

#include <pinyard/pinyard.h>

#include "cache/cases.hpp"

namespace {

pinyard_status pin_nothing(void* /*context*/, const pinyard_pin_request* /*request*/, void* key) {
  *static_cast<void**>(key) = nullptr;
  return PINYARD_OK;
}

void unpin_nothing(void* /*context*/, const void* /*key*/) {}

class PinyardFromC {
 public:
  explicit PinyardFromC(std::size_t limit) {
    const pinyard_registrar registrar{.struct_size = sizeof registrar,
                                      .key_size = sizeof(void*),
                                      .pin = pin_nothing,
                                      .unpin = unpin_nothing};
    const pinyard_cache_options options{
        .struct_size = sizeof options,
        .max_bytes = SIZE_MAX,
        .max_entries = limit,
        .watch = bench::under_valgrind() ? PINYARD_WATCH_MANUAL : PINYARD_WATCH_AUTOMATIC};
    if (pinyard_cache_create(&registrar, &options, &cache_) != PINYARD_OK) std::abort();
  }
  PinyardFromC(const PinyardFromC&) = delete;
  PinyardFromC& operator=(const PinyardFromC&) = delete;
  ~PinyardFromC() { pinyard_cache_destroy(cache_); }

  void use(void* address, std::size_t size) {
    pinyard_registration* held = nullptr;
    const void* key = nullptr;
    if (pinyard_cache_acquire(cache_, address, size, PINYARD_ACCESS_LOCAL_WRITE, nullptr, &held,
                              &key)) {
      std::abort();
    }
    benchmark::DoNotOptimize(*static_cast<void* const*>(key));
    pinyard_registration_release(held);
  }

  using Held = pinyard_registration*;
  Held hold(void* address, std::size_t size) {
    Held held = nullptr;
    if (pinyard_cache_acquire(cache_, address, size, PINYARD_ACCESS_LOCAL_WRITE, nullptr, &held,
                              nullptr)) {
      std::abort();
    }
    return held;
  }
  static void release(Held held) { pinyard_registration_release(held); }

  std::size_t misses() const {
    pinyard_cache_stats stats{.struct_size = sizeof stats};
    pinyard_cache_get_stats(cache_, &stats);
    return stats.misses;
  }

 private:
  pinyard_cache* cache_ = nullptr;
};

const bool registered = bench::register_cases<PinyardFromC>();

}  // namespace
