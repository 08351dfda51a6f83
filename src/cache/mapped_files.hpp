#pragma once

#include <pinyard/result.hpp>

#include "base/range.hpp"

namespace pinyard::cache {

// The kernel gives no more than an errno for a file's pages that it will not pin. If that is why a
// pin of `pages` failed, the result says so; otherwise it is `error`.
[[gnu::cold, gnu::noinline]] Error blame_mapped_file(const Error& error, Range pages) noexcept;

}  // namespace pinyard::cache
