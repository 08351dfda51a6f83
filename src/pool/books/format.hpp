// Writing a new pool's books, and deciding whether some bytes are a pool.
#pragma once

#include "pool/backing/storage.hpp"
#include "pool/books/books.hpp"

namespace pinyard::pool {

// The books are zeroes before this.
void format(const Books& books, std::uint16_t flags) noexcept;

// Reads only the identity. corrupt: not a pool, cut or overwritten. unsupported: a newer format.
Result<Books> read_books(const Storage& storage) noexcept;

}  // namespace pinyard::pool
