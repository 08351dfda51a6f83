#include "cache/request.hpp"

#include <pinyard/detail/untyped_cache.hpp>

#include "base/failure.hpp"
#include "cache/gpu.hpp"
#include "component/device.hpp"
#include "os/mapping.hpp"

namespace pinyard::cache {
namespace {

Result<void> check_rights(const Buffer& buffer, Access access, Keep keep) noexcept {
  if (!allows(Access::all, access)) {
    return fail(Errc::invalid, Hex{static_cast<std::uint32_t>(access)}, " is not a set of Access");
  }
  if (keep < Keep::cached || keep > Keep::bypass) {
    return fail(Errc::invalid, static_cast<int>(keep), " is not a Keep mode");
  }
  if (!allows(detail::UntypedCache::grantable(buffer), access)) {
    return fail(Errc::denied, "the Buffer is read-only, and write access was asked for");
  }
  return {};
}

Result<void> complete(Request& request, const Buffer& buffer) {
  PINYARD_TRY(check_rights(buffer, request.access, request.keep));
  if (!request.pages.contains(request.bytes)) {
    return fail(Errc::invalid, "its last page wraps around the address space");
  }
  if (buffer.memory() > Memory::cuda_managed) {
    return fail(Errc::invalid, static_cast<int>(buffer.memory()), " is not a kind of Memory");
  }
  if (component::is_device(buffer.memory())) return place_on_gpu(request, buffer);
  request.kind |= detail::traits::of(buffer.memory());
  return {};
}

}  // namespace

Result<Request> Request::of(const Buffer& buffer, Access access, const AcquireOptions& options) {
  const Result<Range> bytes = checked_range(buffer);
  PINYARD_TRY(bytes);
  Request request{.bytes = *bytes,
                  .pages = pages_of(*bytes),
                  .access = access,
                  .keep = options.keep,
                  .kind = detail::traits::of(options)};
  if (const Result<void> completed = complete(request, buffer); !completed) {
    return request.refusal(completed.error());
  }
  return request;
}

Error Request::refusal(const Error& cause) const noexcept {
  return with_context(cause, "cannot register ", Size{bytes.size()}, " at ", Hex{bytes.begin});
}

Range pages_of(Range bytes) noexcept { return bytes.rounded_out(os::page_size()); }

}  // namespace pinyard::cache
