// Register: a buffer is pinned with a device once, found again in nanoseconds, and dropped when its
// pages go. Registrars for common devices are in <pinyard/registrars/>.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

#include <pinyard/buffer.hpp>
#include <pinyard/cache_options.hpp>
#include <pinyard/detail/typed_registrar.hpp>
#include <pinyard/detail/untyped_cache.hpp>
#include <pinyard/registrar.hpp>
#include <pinyard/result.hpp>
#include <pinyard/watch.hpp>

namespace pinyard {

template <class Key>
class Cache;

// The cache owns the registrar. The first cache that uses the hooks patches libc; no thread starts
// until one first registers host memory.
template <Registrar R>
Result<Cache<typename R::Key>> make_cache(R registrar, const CacheOptions& options = {});

// An owner: the range stays registered while it lives, even if its cache does not. It may end on
// any thread. Only reset() and the test as a bool may be used on an empty one.
template <class Key>
class Registration {
 public:
  Registration() noexcept = default;

  explicit operator bool() const noexcept { return static_cast<bool>(hold_); }
  [[gnu::always_inline]] void reset() noexcept { hold_.reset(); }

  const Key& key() const noexcept {
    return *std::launder(static_cast<const Key*>(detail::payload_of(hold_.entry(), alignof(Key))));
  }
  // Both may exceed the request, but the key gives a peer no right that the request lacked.
  Buffer range() const noexcept { return detail::registered_range(hold_.entry()); }
  Access access() const noexcept { return detail::registered_access(hold_.entry()); }

  // Some pages of range() went while it was held, or this is a forked child. The key stays valid,
  // but names the old pages. Memory that cannot be watched is stale only when the cache is told.
  bool stale() const noexcept { return detail::registration_is_stale(hold_.entry()); }

 private:
  friend class Cache<Key>;
  explicit Registration(detail::Hold&& hold) noexcept : hold_(std::move(hold)) {}

  detail::Hold hold_;
};

// An owner, for any number of threads at once. When it ends, idle entries are deregistered, and
// held ones at their release. Empty, closed or inherited through fork(), it finds nothing, and
// acquire() fails.
template <class Key>
class Cache {
 public:
  Cache() noexcept = default;
  Cache(Cache&&) noexcept = default;
  Cache& operator=(Cache&&) noexcept = default;

  explicit operator bool() const noexcept { return static_cast<bool>(untyped_); }
  // Not `= {}`: in a template, clang 14 never destroys that temporary.
  void reset() noexcept { untyped_ = detail::UntypedCache(); }

  // A registration that covers the buffer with these rights, and no further remote one. After a
  // failure nothing new is pinned. invalid: the buffer is null, empty, wrapping, unmapped or too
  // large for one registration. denied: write access to a read-only Buffer. exhausted: a limit is
  // reached with nothing left to evict. Otherwise the registrar's own Error.
  [[gnu::always_inline]] Result<Registration<Key>> acquire(Buffer buffer, Access access,
                                                           AcquireOptions options = {}) noexcept {
    detail::Hold hold = untyped_.try_hit(buffer, access, options);
    if (!hold) [[unlikely]] {
      Result<detail::Hold> missed =
          untyped_.acquire(detail::afresh(buffer), access, detail::afresh(options));
      if (!missed) return std::move(missed).error();
      return Registration<Key>(*std::move(missed));
    }
    return Registration<Key>(std::move(hold));
  }

  // Never pins, and never prolongs an entry's life; empty on a miss or a bad argument.
  [[gnu::always_inline]] Registration<Key> find(Buffer buffer, Access access,
                                                AcquireOptions options = {}) noexcept {
    detail::Hold hold = untyped_.try_hit(buffer, access, options);
    if (!hold) [[unlikely]] {
      return Registration<Key>(
          untyped_.find(detail::afresh(buffer), access, detail::afresh(options)));
    }
    return Registration<Key>(std::move(hold));
  }

  // Drops every entry that overlaps the buffer. Held ones turn stale, and go at their release.
  void invalidate(Buffer buffer) noexcept { untyped_.invalidate(buffer); }

  // Deregisters idle entries, coldest first, until `bytes` are freed. Returns the bytes freed.
  std::size_t evict(std::size_t bytes = SIZE_MAX) noexcept { return untyped_.evict(bytes); }

  // Deregisters everything and destroys the registrar, which is never called again. While any
  // registration is held it is busy, and changes nothing.
  Result<void> close() noexcept { return untyped_.close(); }

  CacheStats stats() const noexcept { return untyped_.stats(); }

 private:
  template <Registrar R>
  friend Result<Cache<typename R::Key>> make_cache(R registrar, const CacheOptions& options);
  explicit Cache(detail::UntypedCache untyped) noexcept : untyped_(std::move(untyped)) {}

  detail::UntypedCache untyped_;
};

template <Registrar R>
Result<Cache<typename R::Key>> make_cache(R registrar, const CacheOptions& options) {
  std::unique_ptr<detail::UntypedRegistrar> owned(
      new (std::nothrow) detail::TypedRegistrar<R>(std::move(registrar)));
  if (owned == nullptr) return Error::literal(Errc::exhausted, "out of memory for a registrar");
  Result<detail::UntypedCache> made = detail::UntypedCache::create(std::move(owned), options);
  if (!made) return std::move(made).error();
  return Cache<typename R::Key>(*std::move(made));
}

}  // namespace pinyard
