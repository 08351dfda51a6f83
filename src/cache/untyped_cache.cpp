// The entry points of a cache: they check their arguments, and leave the rest to Core.
#include <pinyard/detail/untyped_cache.hpp>

#include <bit>

#include "base/failure.hpp"
#include "cache/cache_list.hpp"
#include "cache/core.hpp"
#include "cache/handlers.hpp"
#include "cache/plain_miss.hpp"
#include "settings/setting.hpp"

namespace pinyard::cache {
namespace {

constexpr std::size_t max_name_size = 255;
constexpr std::size_t max_key_size = 64 * KiB;

// Null for an empty cache, and in a forked child.
Core* usable_core(detail::Lookup* lookup) noexcept {
  auto* core = static_cast<Core*>(lookup);
  return core != nullptr && !core->inherited() ? core : nullptr;
}

Result<void> check_creation(const detail::UntypedRegistrar* registrar,
                            const CacheOptions& options) noexcept {
  if (registrar == nullptr) return fail(Errc::invalid, "a cache needs a registrar");
  if (registrar->key_size > max_key_size || registrar->key_alignment > max_key_size ||
      !std::has_single_bit(registrar->key_alignment)) {
    return fail(Errc::invalid, "a key takes at most ", Size{max_key_size},
                " and is aligned to a power of two; this one has ", registrar->key_size,
                " bytes, aligned to ", registrar->key_alignment);
  }
  if (options.name.size() > max_name_size) {
    return fail(Errc::invalid, "a cache's name takes at most ", max_name_size, " bytes, not ",
                options.name.size());
  }
  if (options.watch < Watch::automatic || options.watch > Watch::hooks) {
    return fail(Errc::invalid, static_cast<int>(options.watch), " is not a Watch mode");
  }
  return {};
}

}  // namespace
}  // namespace pinyard::cache

namespace pinyard::detail {

using cache::Core;
using cache::Request;
using cache::usable_core;

UntypedRegistrar::~UntypedRegistrar() = default;

constinit const Gate::Word UntypedCache::shut{0};

Result<UntypedCache> UntypedCache::create(std::unique_ptr<UntypedRegistrar> registrar,
                                          const CacheOptions& options) noexcept {
  PINYARD_TRY(cache::check_creation(registrar.get(), options));
  PINYARD_TRY(settings::check());
  return guarded([&]() -> Result<UntypedCache> {
    const Result<Gate> gate = cache::subscribe_caches(options.watch);
    PINYARD_TRY(gate);
    cache::renew_handlers(registrar->driver());
    const auto core = std::make_shared<Core>(std::move(registrar), options, *gate);
    PINYARD_TRY(core->adopt(core));
    return UntypedCache(*core, *gate);
  });
}

void UntypedCache::abandon(Lookup& lookup) noexcept {
  if (Core* core = usable_core(&lookup); core != nullptr) core->disown();
}

[[gnu::flatten]] Result<Hold> UntypedCache::acquire(const Buffer& buffer, Access access,
                                                    const AcquireOptions& options) const noexcept {
  if (lookup_ == nullptr) return Error::literal(Errc::invalid, "this cache is empty");
  Core* core = usable_core(lookup_);
  if (core == nullptr) return os::forked_error("cache");
  return cache::PlainMiss::acquire(*core, buffer, access, options);
}

Hold UntypedCache::find(const Buffer& buffer, Access access,
                        const AcquireOptions& options) const noexcept {
  Core* core = usable_core(lookup_);
  if (core == nullptr) return {};
  Request request;
  const Result<void> valid = guarded([&] { return request.read(buffer, access, options); });
  return valid ? core->find(request) : Hold();
}

void UntypedCache::invalidate(Buffer buffer) const noexcept {
  Core* core = usable_core(lookup_);
  if (const Range range = Range::of(buffer); core != nullptr && !range.empty()) {
    core->invalidate(range);
  }
}

std::size_t UntypedCache::evict(std::size_t bytes) const noexcept {
  Core* core = usable_core(lookup_);
  return core != nullptr ? core->evict(bytes) : 0;
}

Result<void> UntypedCache::close() const noexcept {
  if (lookup_ == nullptr) return {};
  Core* core = usable_core(lookup_);
  return core != nullptr ? core->close() : os::forked_error("cache");
}

CacheStats UntypedCache::stats() const noexcept {
  Core* core = usable_core(lookup_);
  return core != nullptr ? core->stats() : CacheStats{};
}

bool registration_is_stale(const Entry& entry) noexcept {
  Core* core = usable_core(ranges::cold(entry).store);
  return core == nullptr || core->is_stale(entry);
}

}  // namespace pinyard::detail
