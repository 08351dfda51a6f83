#include "api/c/cache.hpp"

#include <pinyard/registrars/mlock.hpp>

using namespace pinyard;

static_assert(c::same(PINYARD_WATCH_AUTOMATIC, Watch::automatic) &&
              c::same(PINYARD_WATCH_STRICT, Watch::strict) &&
              c::same(PINYARD_WATCH_MANUAL, Watch::manual) &&
              c::same(PINYARD_WATCH_HOOKS, Watch::hooks));
static_assert(c::same(PINYARD_KEEP_CACHED, Keep::cached) &&
              c::same(PINYARD_KEEP_PERSISTENT, Keep::persistent) &&
              c::same(PINYARD_KEEP_WHILE_HELD, Keep::while_held) &&
              c::same(PINYARD_KEEP_BYPASS, Keep::bypass));

namespace pinyard::c {
namespace {

// A registration's handle is its hold, so a hit allocates nothing. Every key lies at one offset.
constexpr std::size_t key_alignment = alignof(std::max_align_t);
static_assert(detail::payload_offset(key_alignment) == detail::payload_offset(1));

[[gnu::always_inline]] inline void hand_over(detail::Hold&& hold,
                                             pinyard_registration** registration,
                                             const void** key) noexcept {
  if (key != nullptr) *key = hold ? detail::payload_of(hold.entry(), key_alignment) : nullptr;
  *registration = static_cast<pinyard_registration*>(std::move(hold).into_handle());
}

detail::Entry& entry_of(const pinyard_registration* registration) noexcept {
  return detail::Hold::entry_of(const_cast<pinyard_registration*>(registration));
}

class CallbackRegistrar final : public detail::UntypedRegistrar {
 public:
  explicit CallbackRegistrar(const pinyard_registrar& calls) noexcept
      : UntypedRegistrar{std::max<std::size_t>(calls.key_size, 1),
                         c::key_alignment,
                         {.max_bytes = calls.max_bytes,
                          .max_entries = calls.max_entries,
                          .max_entry_bytes = calls.max_entry_bytes,
                          .exclusive = (calls.flags & PINYARD_REGISTRAR_EXCLUSIVE) != 0,
                          .keep_idle = (calls.flags & PINYARD_REGISTRAR_NO_IDLE) == 0,
                          .unpin_in_background =
                              (calls.flags & PINYARD_REGISTRAR_NO_BACKGROUND) == 0,
                          .local_only = (calls.flags & PINYARD_REGISTRAR_LOCAL_ONLY) != 0}},
        calls_{calls} {}
  ~CallbackRegistrar() override {
    if (owns_context_ && calls_.destroy != nullptr) calls_.destroy(calls_.context);
  }

  void take_context() noexcept { owns_context_ = true; }

  Result<void> pin(const PinRequest& request, void* key) override {
    const pinyard_pin_request asked{.struct_size = sizeof asked,
                                    .range = to_c(request.range),
                                    .access = static_cast<pinyard_access>(request.access),
                                    .strong_ordering = request.strong_ordering,
                                    .tag = request.tag};
    const CallbackOutcome outcome;
    const pinyard_status status = calls_.pin(calls_.context, &asked, key);
    return status == PINYARD_OK ? Result<void>() : outcome.of(status, "the registrar's pin()");
  }

  void unpin(void* key) override { calls_.unpin(calls_.context, key); }
  const void* driver() const noexcept override { return reinterpret_cast<void*>(calls_.pin); }

 private:
  pinyard_registrar calls_;
  bool owns_context_ = false;
};

Result<pinyard_registrar> registrar_from(const pinyard_registrar* registrar) noexcept {
  auto calls = read_struct(registrar);
  PINYARD_TRY(calls);
  if (calls->pin == nullptr || calls->unpin == nullptr) {
    return fail(Errc::invalid, "a registrar needs pin and unpin");
  }
  if (calls->key_size > PINYARD_MAX_KEY_SIZE) {
    return fail(Errc::invalid, "a key has at most ", PINYARD_MAX_KEY_SIZE, " bytes, not ",
                calls->key_size, "; keep a pointer in it");
  }
  PINYARD_TRY(require_known(calls->flags,
                            PINYARD_REGISTRAR_EXCLUSIVE | PINYARD_REGISTRAR_NO_IDLE |
                                PINYARD_REGISTRAR_NO_BACKGROUND | PINYARD_REGISTRAR_LOCAL_ONLY,
                            "a registrar's flags"));
  return calls;
}

AcquireOptions plain_options(const pinyard_acquire_options& options) noexcept {
  return {static_cast<Keep>(options.keep), options.strong_ordering != 0, options.tag,
          options.relaxed_ordering != 0};
}

// Checks every argument, and then has `look` find the hold.
template <class Look>
pinyard_status look_up(const pinyard_buffer& buffer, const pinyard_acquire_options* options,
                       pinyard_registration** registration, const void** key, Look look) noexcept {
  return run([&]() -> Result<void> {
    PINYARD_TRY(require(registration, "the place for the registration"));
    hand_over({}, registration, key);
    const auto range = buffer_from(buffer);
    PINYARD_TRY(range);
    const auto given = read_struct(options);
    PINYARD_TRY(given);
    PINYARD_TRY(enum_from(given->keep, Keep::bypass, "way to keep a registration"));
    Result<detail::Hold> hold = look(*range, plain_options(*given));
    PINYARD_TRY(hold);
    hand_over(std::move(*hold), registration, key);
    return {};
  });
}

// After the inlined hit has failed. The cache checks the range, the rights and the options.
[[gnu::always_inline]] inline pinyard_status miss(pinyard_cache* cache, const void* address,
                                                  size_t size, pinyard_access access,
                                                  const AcquireOptions& options,
                                                  pinyard_registration** registration,
                                                  const void** key) noexcept {
  if (registration == nullptr) [[unlikely]] {
    return report(require(registration, "the place for the registration").error());
  }
  detail::Hold hold;
  if (auto acquired = owner(cache).acquire({const_cast<void*>(address), size}, Access{access},
                                           options)) [[likely]] {
    hold = *std::move(acquired);
  } else {
    hand_over({}, registration, key);
    return report(std::move(acquired).error());
  }
  if (!hold) __builtin_unreachable();  // spares the tests in hand_over()
  hand_over(std::move(hold), registration, key);
  return PINYARD_OK;
}

// Apart, so that a hit saves no registers for it.
[[gnu::noinline]] pinyard_status miss_without_options(pinyard_cache* cache, const void* address,
                                                      size_t size, pinyard_access access,
                                                      pinyard_registration** registration,
                                                      const void** key) noexcept {
  static constexpr AcquireOptions defaults;
  return miss(cache, address, size, access, defaults, registration, key);
}

[[gnu::always_inline]] inline bool hit(pinyard_cache* cache, const void* address, size_t size,
                                       pinyard_access access, AcquireOptions options,
                                       pinyard_registration** registration,
                                       const void** key) noexcept {
  if (cache == nullptr || registration == nullptr) [[unlikely]] {
    return false;
  }
  detail::Hold hold =
      owner(cache).try_hit({const_cast<void*>(address), size}, Access{access}, options);
  if (!hold) [[unlikely]] {
    return false;
  }
  hand_over(std::move(hold), registration, key);
  return true;
}

// Apart, so that a call without options saves no registers for it.
[[gnu::noinline]] pinyard_status acquire_host_with(pinyard_cache* cache, const void* address,
                                                   size_t size, pinyard_access access,
                                                   const pinyard_acquire_options* options,
                                                   pinyard_registration** registration,
                                                   const void** key) noexcept {
  if (options->struct_size != sizeof *options || options->keep > PINYARD_KEEP_BYPASS) [[unlikely]] {
    return pinyard_cache_acquire_buffer(cache, to_c(Buffer{const_cast<void*>(address), size}),
                                        access, options, registration, key);
  }
  if (hit(cache, address, size, access, plain_options(*options), registration, key)) [[likely]] {
    return PINYARD_OK;
  }
  return miss(cache, address, size, access, plain_options(*options), registration, key);
}

}  // namespace

Result<CacheOptions> options_from(const pinyard_cache_options* options) noexcept {
  const auto given = read_struct(options);
  PINYARD_TRY(given);
  const auto watch = enum_from(given->watch, Watch::hooks, "way to watch");
  PINYARD_TRY(watch);
  return CacheOptions{.name = text_from(given->name),
                      .max_bytes = given->max_bytes,
                      .max_entries = given->max_entries,
                      .max_entry_bytes = given->max_entry_bytes,
                      .watch = *watch};
}

}  // namespace pinyard::c

pinyard_status pinyard_cache_acquire(pinyard_cache* cache, const void* address, size_t size,
                                     pinyard_access access, const pinyard_acquire_options* options,
                                     pinyard_registration** registration, const void** key) {
  if (options != nullptr) [[unlikely]] {
    return c::acquire_host_with(cache, address, size, access, options, registration, key);
  }
  if (c::hit(cache, address, size, access, {}, registration, key)) [[likely]] {
    return PINYARD_OK;
  }
  return c::miss_without_options(cache, address, size, access, registration, key);
}

const void* pinyard_registration_key(const pinyard_registration* registration) {
  if (registration == nullptr) [[unlikely]] {
    return nullptr;
  }
  return detail::payload_of(c::entry_of(registration), c::key_alignment);
}

void pinyard_registration_release(pinyard_registration* registration) {
  detail::Hold::from_handle(registration);
}

pinyard_status pinyard_cache_acquire_buffer(pinyard_cache* cache, pinyard_buffer buffer,
                                            pinyard_access access,
                                            const pinyard_acquire_options* options,
                                            pinyard_registration** registration, const void** key) {
  return c::look_up(buffer, options, registration, key,
                    [&](Buffer range, AcquireOptions how) -> Result<detail::Hold> {
                      detail::Hold hold = c::owner(cache).try_hit(range, Access{access}, how);
                      if (hold) return hold;
                      return c::owner(cache).acquire(range, Access{access}, how);
                    });
}

pinyard_status pinyard_cache_find(pinyard_cache* cache, pinyard_buffer buffer,
                                  pinyard_access access, const pinyard_acquire_options* options,
                                  pinyard_registration** registration, const void** key) {
  return c::look_up(buffer, options, registration, key, [&](Buffer range, AcquireOptions how) {
    detail::Hold hold = c::owner(cache).try_hit(range, Access{access}, how);
    return hold ? std::move(hold) : c::owner(cache).find(range, Access{access}, how);
  });
}

pinyard_status pinyard_pin_error(const char* call, int error_number) {
  return c::report(pin_error(c::text_from(call), error_number));
}

pinyard_status pinyard_cache_create(const pinyard_registrar* registrar,
                                    const pinyard_cache_options* options, pinyard_cache** cache) {
  return c::create(cache, [&]() -> Result<detail::UntypedCache> {
    const auto calls = c::registrar_from(registrar);
    PINYARD_TRY(calls);
    const auto converted = c::options_from(options);
    PINYARD_TRY(converted);
    auto owned = std::make_unique<c::CallbackRegistrar>(*calls);
    c::CallbackRegistrar& callbacks = *owned;
    auto made = detail::UntypedCache::create(std::move(owned), *converted);
    if (made) callbacks.take_context();
    return made;
  });
}

pinyard_status pinyard_cache_create_mlock(const pinyard_cache_options* options,
                                          pinyard_cache** cache) {
  return c::create_cache(options, cache,
                         []() -> Result<MlockRegistrar> { return MlockRegistrar{}; });
}

pinyard_status pinyard_cache_close(pinyard_cache* cache) {
  return c::run([&] { return c::owner(cache).close(); });
}

void pinyard_cache_destroy(pinyard_cache* cache) { c::destroy(cache); }

pinyard_status pinyard_cache_invalidate(pinyard_cache* cache, pinyard_buffer buffer) {
  return c::run([&]() -> Result<void> {
    const auto range = c::buffer_from(buffer);
    PINYARD_TRY(range);
    c::owner(cache).invalidate(*range);
    return {};
  });
}

size_t pinyard_cache_evict(pinyard_cache* cache, size_t bytes) {
  return c::owner(cache).evict(bytes);
}

pinyard_status pinyard_cache_get_stats(const pinyard_cache* cache, pinyard_cache_stats* stats) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require(cache, "the cache"));
    const CacheStats now = c::owner(cache).stats();
    return c::write_struct(stats, {0, now.hits, now.misses, now.unwatched, now.evictions,
                                   now.invalidations, now.entries, now.bytes});
  });
}

void pinyard_pages_lost(const void* address, size_t size) { pages_lost(address, size); }

pinyard_status pinyard_vouch_for(pinyard_buffer buffer, pinyard_vouch** vouch) {
  return c::create(vouch, [&]() -> Result<Vouch> {
    const auto range = c::buffer_from(buffer);
    PINYARD_TRY(range);
    return vouch_for(*range);
  });
}

void pinyard_vouch_destroy(pinyard_vouch* vouch) { c::destroy(vouch); }

pinyard_buffer pinyard_registration_range(const pinyard_registration* registration) {
  if (registration == nullptr) return {};
  return c::to_c(detail::registered_range(c::entry_of(registration)));
}

pinyard_access pinyard_registration_access(const pinyard_registration* registration) {
  if (registration == nullptr) return PINYARD_ACCESS_NONE;
  return static_cast<pinyard_access>(detail::registered_access(c::entry_of(registration)));
}

int pinyard_registration_stale(const pinyard_registration* registration) {
  return registration == nullptr || detail::registration_is_stale(c::entry_of(registration));
}
