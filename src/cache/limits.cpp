#include "cache/limits.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

#include "base/failure.hpp"
#include "os/pages.hpp"
#include "settings/cache.hpp"

namespace pinyard::cache {
namespace {

std::size_t or_unlimited(std::size_t limit) noexcept { return limit != 0 ? limit : SIZE_MAX; }

std::size_t lesser_limit(std::size_t a, std::size_t b) noexcept {
  return std::min(or_unlimited(a), or_unlimited(b));
}

const char* cure(std::size_t limit, std::size_t registrars, const char* option) noexcept {
  return limit == registrars ? "that is the registrar's limit" : option;
}

}  // namespace

Limits Limits::choose(const CacheOptions& options, const RegistrarLimits& registrar) {
  const std::size_t set = settings::cache_max_bytes.get();
  const std::size_t bytes = set != 0 ? set : os::pinnable_bytes();
  const ranges::Usage hard{lesser_limit(options.max_entries, registrar.max_entries),
                           lesser_limit(options.max_bytes, registrar.max_bytes)};
  const ranges::Usage soft{options.max_entries != 0 ? SIZE_MAX : settings::cache_max_entries.get(),
                           options.max_bytes != 0 ? SIZE_MAX : bytes};
  return {.hard = hard,
          .soft = soft,
          .both = {std::min(hard.entries, soft.entries), std::min(hard.bytes, soft.bytes)},
          .entry_bytes = lesser_limit(options.max_entry_bytes, registrar.max_entry_bytes),
          .registrar = registrar};
}

Error Limits::shortage(ranges::Usage held, std::size_t more_bytes) const noexcept {
  if (more_bytes <= hard.bytes && held.entries >= hard.entries) {
    return fail(Errc::exhausted, "all ", hard.entries,
                " entries of the cache are held or persistent; release some (",
                cure(hard.entries, registrar.max_entries, "or raise CacheOptions::max_entries"),
                ")");
  }
  const char* how = cure(hard.bytes, registrar.max_bytes, "or raise CacheOptions::max_bytes");
  if (more_bytes > hard.bytes) {
    return fail(Errc::exhausted, "its pages exceed the cache's ", Size{hard.bytes},
                "; register less at a time (", how, ")");
  }
  return fail(Errc::exhausted, Size{held.bytes}, " of the cache's ", Size{hard.bytes},
              " are held or persistent; release some (", how, ")");
}

Error Limits::too_large() const noexcept {
  return fail(
      Errc::invalid, "one registration takes at most ", Size{entry_bytes},
      " of whole pages; split the buffer (",
      cure(entry_bytes, registrar.max_entry_bytes, "or raise CacheOptions::max_entry_bytes"), ")");
}

}  // namespace pinyard::cache

namespace pinyard {

Error pin_error(std::string_view call, int error_number) noexcept {
  const std::size_t limit = os::memlock_limit();
  const bool shortage = error_number == ENOMEM || error_number == EAGAIN ||
                        error_number == ENOSPC || (error_number == EPERM && limit == 0);
  const auto error = [&](Errc code, const auto&... hint) {
    return fail_native(code, error_number, call, ": ", errno_text(error_number), hint...);
  };
  if (shortage && limit != RLIM_INFINITY) {
    return error(Errc::exhausted, "; RLIMIT_MEMLOCK is ", Size{limit},
                 ": raise it with `ulimit -l`, or LimitMEMLOCK= for a service");
  }
  if (shortage) return error(Errc::exhausted, "; the device or the machine is out of resources");
  if (error_number == EFAULT) {
    return error(Errc::invalid,
                 "; the range is not all mapped, lacks the rights asked for, or cannot be pinned");
  }
  return error(errc_of(error_number));
}

}  // namespace pinyard
