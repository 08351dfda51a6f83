// A checked call of acquire() or find(), in the terms of the store.
#pragma once

#include <cstdint>

#include <pinyard/buffer.hpp>
#include <pinyard/cache_options.hpp>
#include <pinyard/detail/cache_traits.hpp>
#include <pinyard/result.hpp>

#include "base/range.hpp"
#include "ranges/store.hpp"

namespace pinyard::cache {

struct Request {
  Range bytes;
  Range pages;       // the least that can be registered
  Range allocation;  // GPU memory only
  Access access = Access::none;
  Keep keep = Keep::cached;
  std::uint64_t kind = 0;   // see traits::kind_mask
  std::uint64_t stamp = 0;  // the GPU buffer id

  // Checks the arguments, and asks the driver about GPU memory. It fills the request in place,
  // because copies of it showed in the cost of a miss.
  Result<void> read(const Buffer& buffer, Access rights, const AcquireOptions& options);

  // These name the range.
  [[nodiscard, gnu::cold, gnu::noinline]] Error refusal(const Error& cause) const noexcept;
  [[nodiscard, gnu::cold, gnu::noinline]] Error invalid(const char* why) const noexcept;

  [[nodiscard]] bool on_gpu() const noexcept { return (kind & detail::traits::on_gpu) != 0; }

  [[nodiscard]] ranges::Query query(std::uint64_t more_traits = 0) const noexcept {
    return {bytes, detail::traits::match(kind, access, more_traits), stamp};
  }
};

Range pages_of(Range bytes) noexcept;

}  // namespace pinyard::cache
