// A cache whose keys are bytes of a size known at run time. Cache<Key>, the C interface and the
// plug-ins are built on it. Not part of the interface.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include <pinyard/cache_options.hpp>
#include <pinyard/detail/cache_traits.hpp>
#include <pinyard/detail/gate.hpp>
#include <pinyard/detail/lookup.hpp>
#include <pinyard/registrar.hpp>

namespace pinyard::detail {

class PINYARD_EXPORT UntypedRegistrar {
 public:
  UntypedRegistrar(std::size_t size, std::size_t alignment, const RegistrarLimits& own) noexcept
      : key_size(size), key_alignment(alignment), limits(own) {}
  UntypedRegistrar(const UntypedRegistrar&) = delete;
  UntypedRegistrar& operator=(const UntypedRegistrar&) = delete;
  virtual ~UntypedRegistrar();

  // Builds a key in raw storage, which stays in place until unpin() has returned.
  virtual Result<void> pin(const PinRequest& request, void* key) = 0;
  virtual void unpin(void* key) = 0;
  // Does the unpins that had to wait for a certain thread, if this is the one. Runs under the
  // cache's lock.
  virtual void finish_unpins() noexcept {}
  virtual bool has_postponed_unpins() const noexcept { return false; }
  // Equal for registrars that run the same code.
  virtual const void* driver() const noexcept = 0;

  const std::size_t key_size;
  const std::size_t key_alignment;  // a key is at payload_of(entry, key_alignment)
  const RegistrarLimits limits;
};

// Of an entry that is held.
inline Buffer registered_range(const Entry& entry) noexcept {
  const std::uint64_t state = entry.state.load(std::memory_order_relaxed);
  return {traits::memory_in(state), entry.begin, entry.end - entry.begin, traits::device_in(state)};
}
inline Access registered_access(const Entry& entry) noexcept {
  return traits::access_in(entry.state.load(std::memory_order_relaxed));
}
PINYARD_EXPORT bool registration_is_stale(const Entry& entry) noexcept;

// Copies made field by field. Handing the original to a slow path would make the compiler build it
// in memory on the fast path too.
[[gnu::always_inline]] inline Buffer afresh(const Buffer& buffer) noexcept {
  if (buffer.read_only()) return {reinterpret_cast<const void*>(buffer.address()), buffer.size()};
  return {buffer.memory(), buffer.address(), buffer.size(), buffer.device()};
}
[[gnu::always_inline]] inline AcquireOptions afresh(const AcquireOptions& options) noexcept {
  return {options.keep, options.strong_ordering, options.tag, options.relaxed_ordering};
}

class PINYARD_EXPORT UntypedCache {
 public:
  static Result<UntypedCache> create(std::unique_ptr<UntypedRegistrar> registrar,
                                     const CacheOptions& options) noexcept;

  UntypedCache() noexcept = default;
  UntypedCache(UntypedCache&& other) noexcept
      : lookup_(std::exchange(other.lookup_, nullptr)),
        gate_(std::exchange(other.gate_, Gate(shut))) {}
  UntypedCache& operator=(UntypedCache other) noexcept {
    std::swap(lookup_, other.lookup_);
    std::swap(gate_, other.gate_);
    return *this;
  }
  ~UntypedCache() {
    if (lookup_ != nullptr) abandon(*lookup_);
  }

  explicit operator bool() const noexcept { return lookup_ != nullptr; }

  // The inlined hit. When it is empty, acquire() or find() has the answer.
  [[gnu::always_inline]] Hold try_hit(const Buffer& buffer, Access access,
                                      const AcquireOptions& options) const noexcept {
    const bool ordinary = buffer.memory() == Memory::host && options.keep <= Keep::while_held &&
                          options.keep >= Keep::cached && allows(grantable(buffer), access);
    if (!ordinary || !gate_.is_open()) [[unlikely]] {
      return {};
    }
    return lookup_->try_hit(buffer.address(), buffer.size(),
                            traits::match(traits::of(options), access, traits::of(options.keep)));
  }

  Result<Hold> acquire(const Buffer& buffer, Access access,
                       const AcquireOptions& options) const noexcept;
  Hold find(const Buffer& buffer, Access access, const AcquireOptions& options) const noexcept;
  void invalidate(Buffer buffer) const noexcept;
  std::size_t evict(std::size_t bytes) const noexcept;
  Result<void> close() const noexcept;
  CacheStats stats() const noexcept;

  static constexpr Access grantable(const Buffer& buffer) noexcept {
    return buffer.read_only() ? Access::remote_read : Access::all;
  }

 private:
  UntypedCache(Lookup& lookup, Gate gate) noexcept : lookup_(&lookup), gate_(gate) {}
  static void abandon(Lookup& lookup) noexcept;

  static const Gate::Word shut;

  Lookup* lookup_ = nullptr;
  Gate gate_{shut};
};

}  // namespace pinyard::detail
