// A registrar that only keeps a record, and memory to register with it.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include <pinyard/cache.hpp>

#include "base/failure.hpp"
#include "os/mapping.hpp"
#include "support/results.hpp"

namespace pinyard::test {

inline const std::size_t page = os::page_size();

// A double of a device: it touches no memory. Set it up before threads use it.
class DeviceDouble {
 public:
  std::size_t quota = SIZE_MAX;  // of registrations at once
  RegistrarLimits limits;
  std::function<Result<void>(const PinRequest&)> on_pin;
  std::function<void()> on_unpin;

  Result<std::uint64_t> pin(const PinRequest& request) {
    if (on_pin) PINYARD_TRY(on_pin(request));
    const std::lock_guard lock(mutex_);
    if (live_.size() >= quota) return Error(Errc::exhausted, "over the device's quota");
    live_.emplace(++pins_, request);
    bytes_pinned_ += request.range.size();
    peak_ = std::max(peak_, live_.size());
    return pins_;
  }

  void unpin(std::uint64_t key) {
    if (on_unpin) on_unpin();
    const std::lock_guard lock(mutex_);
    EXPECT_EQ(live_.erase(key), 1U) << "unpinned twice";
  }

  bool is_pinned(std::uint64_t key) {
    return read([&] { return live_.contains(key); });
  }
  PinRequest request_of(std::uint64_t key) {
    return read([&] { return live_.at(key); });
  }
  std::size_t live() {
    return read([&] { return live_.size(); });
  }
  std::size_t peak() {
    return read([&] { return peak_; });
  }
  std::uint64_t pins() {
    return read([&] { return pins_; });
  }
  std::size_t bytes_pinned() {
    return read([&] { return bytes_pinned_; });
  }  // ever

 private:
  template <class Read>
  std::invoke_result_t<Read> read(Read value) {
    const std::lock_guard lock(mutex_);
    return value();
  }

  std::mutex mutex_;
  std::map<std::uint64_t, PinRequest> live_;
  std::uint64_t pins_ = 0;
  std::size_t bytes_pinned_ = 0;
  std::size_t peak_ = 0;
};

struct DeviceRegistrar {
  using Key = std::uint64_t;

  Result<Key> pin(const PinRequest& request) const { return device->pin(request); }
  void unpin(Key key) const { device->unpin(key); }
  RegistrarLimits limits() const { return device->limits; }

  std::shared_ptr<DeviceDouble> device;
};

// For tests that count time or memory.
struct FreeRegistrar {
  using Key = void*;

  static Result<Key> pin(const PinRequest& /*request*/) { return nullptr; }
  static void unpin(Key /*key*/) {}
};

using DeviceCache = Cache<std::uint64_t>;
using DeviceHold = Registration<std::uint64_t>;

// Under Watch::manual nothing needs to be mapped there.
inline Buffer pages(std::size_t first, std::size_t count = 1) {
  return {Memory::host, 4096 * GiB + first * page, count * page};
}

inline Buffer whole(const os::Mapping& mapping) { return {mapping.data(), mapping.size()}; }
inline Buffer part(const os::Mapping& mapping, std::size_t first_page, std::size_t count) {
  return must(whole(mapping).slice(first_page * page, count * page));
}
inline os::Mapping map_pages(std::size_t count) {
  return must(os::Mapping::create({.size = count * page}));
}

class WithDevice : public testing::Test {
 protected:
  DeviceCache watched_cache(CacheOptions options = {}) {
    return must(make_cache(DeviceRegistrar{device}, options));
  }
  DeviceCache manual_cache(CacheOptions options = {}) {
    options.watch = Watch::manual;
    return watched_cache(options);
  }

  std::shared_ptr<DeviceDouble> device = std::make_shared<DeviceDouble>();
};

// Acquires and releases.
template <class Key>
Key use(Cache<Key>& cache, Buffer buffer, Access access = Access::none,
        AcquireOptions options = {}) {
  return must(cache.acquire(buffer, access, options)).key();
}

template <class Key>
Registration<Key> hold(Cache<Key>& cache, Buffer buffer, Access access = Access::none,
                       AcquireOptions options = {}) {
  return must(cache.acquire(buffer, access, options));
}

// As hold(), but through a hit, which is recorded in another way than a miss.
template <class Key>
Registration<Key> hold_by_hit(Cache<Key>& cache, Buffer buffer) {
  use(cache, buffer);
  return hold(cache, buffer);
}

template <class Key>
bool has(Cache<Key>& cache, Buffer buffer, Access access = Access::none) {
  return static_cast<bool>(cache.find(buffer, access));
}

}  // namespace pinyard::test
