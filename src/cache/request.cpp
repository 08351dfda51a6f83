#include "cache/request.hpp"

#include <pinyard/detail/untyped_cache.hpp>

#include "base/failure.hpp"
#include "cache/gpu.hpp"
#include "component/device.hpp"
#include "os/mapping.hpp"

namespace pinyard::cache {

Result<void> Request::read(const Buffer& buffer, Access rights, const AcquireOptions& options) {
  bytes = {buffer.address(), buffer.address() + buffer.size()};
  pages = pages_of(bytes);
  access = rights;
  keep = options.keep;
  kind = detail::traits::of(options);
  if (bytes.begin == 0 || bytes.empty()) [[unlikely]]
    return checked_range(buffer).error();
  if (!pages.contains(bytes)) return invalid("its last page wraps around the address space");
  if (!allows(Access::all, access)) return invalid("the Access has unknown bits");
  if (keep < Keep::cached || keep > Keep::bypass) return invalid("there is no such Keep mode");
  if (buffer.memory() > Memory::cuda_managed) return invalid("there is no such kind of Memory");
  if (!allows(detail::UntypedCache::grantable(buffer), access)) [[unlikely]] {
    return refusal(Error::literal(Errc::denied, "write access to a read-only Buffer"));
  }
  if (component::is_device(buffer.memory())) {
    const Result<void> placed = place_on_gpu(*this, buffer);
    return placed ? Result<void>() : refusal(placed.error());
  }
  kind |= detail::traits::of(buffer.memory());
  return {};
}

Error Request::refusal(const Error& cause) const noexcept {
  return with_context(cause, "cannot register ", Size{bytes.size()}, " at ", Hex{bytes.begin});
}

Error Request::invalid(const char* why) const noexcept {
  return refusal(Error::literal(Errc::invalid, why));
}

Range pages_of(Range bytes) noexcept { return bytes.rounded_out(os::page_size()); }

}  // namespace pinyard::cache
