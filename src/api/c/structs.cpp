// Structs of callers that were built against an earlier or a later release.
#include "api/c/edge.hpp"

namespace pinyard::c {
namespace {

constexpr std::size_t max_struct_size = 4096;

Result<std::size_t> stated_size(const void* theirs, std::size_t first) noexcept {
  const std::size_t size = *static_cast<const std::size_t*>(theirs);
  if (size >= first && size <= max_struct_size) return size;
  return fail(Errc::invalid, "struct_size is ", size, "; set it to the sizeof of the struct");
}

}  // namespace

Result<void> copy_struct_in(void* ours, std::size_t our_size, std::size_t first,
                            const void* theirs) noexcept {
  if (theirs == nullptr) return {};
  const auto size = stated_size(theirs, first);
  PINYARD_TRY(size);
  const std::size_t common = std::min(*size, our_size);
  const auto* bytes = static_cast<const char*>(theirs);
  if (std::any_of(bytes + common, bytes + *size, [](char byte) { return byte != 0; })) {
    return fail(Errc::unsupported, "an option is set that pinyard " PINYARD_VERSION " lacks");
  }
  std::memcpy(ours, theirs, common);
  return {};
}

Result<void> copy_struct_out(void* theirs, const void* ours, std::size_t our_size,
                             std::size_t first) noexcept {
  PINYARD_TRY(require(theirs, "the struct to fill"));
  const auto size = stated_size(theirs, first);
  PINYARD_TRY(size);
  std::memset(theirs, 0, *size);
  std::memcpy(theirs, ours, std::min(*size, our_size));
  *static_cast<std::size_t*>(theirs) = *size;
  return {};
}

Result<void> require_known(std::uint64_t bits, std::uint64_t known, const char* what) noexcept {
  if ((bits & ~known) == 0) return {};
  return fail(Errc::unsupported, "pinyard " PINYARD_VERSION " does not know the bits ",
              Hex{bits & ~known}, " in ", what);
}

}  // namespace pinyard::c
