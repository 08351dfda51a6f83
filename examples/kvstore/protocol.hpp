// A store of pages, as an inference engine keeps its KV cache in.
//
//   client                                    server: a thread for each client
//   hello  --- the channel "hello" -------->  connects to the client's Endpoint
//   put    --- a loan of the client's memory  reads the pages into its pool, in one call
//   get    <-- a loan of the server's pool    says where the pages are; the client reads them
//
// Only these small messages lie in the pool that all have joined. Each side receives in an inbox,
// which ends with it, and only the side that receives pages copies them. So a client that is
// stopped or killed has no page, and no lock of the store.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

namespace kvstore {

inline constexpr std::size_t page_size = 16 << 10;
inline constexpr std::size_t max_pages = 1024;  // in one request
inline constexpr const char* hello_channel = "hello";

using Key = std::uint64_t;

struct Page {
  Key key;
  std::size_t offset;  // in the memory that is lent
};

template <std::size_t capacity>
struct Bytes {
  void set(pinyard::Wire from) {
    size = std::ranges::copy(from, bytes.begin()).out - bytes.begin();
  }
  pinyard::Wire get() const { return std::span{bytes}.first(std::min(size, capacity)); }

  std::size_t size;
  std::array<std::byte, capacity> bytes;
};

enum class Verb { put, get };

// A client has one. The server answers in the same block, and so never allocates in this pool.
struct Message {
  static Message& in(const pinyard::Block& block) {
    return *reinterpret_cast<Message*>(block.buffer().address());
  }

  // The sender's, in a hello and its answer.
  std::array<char, 64> inbox;
  Bytes<pinyard::max_address_size> address;

  Verb verb;
  pinyard::Errc failure;  // 0: none
  Bytes<pinyard::max_handle_size> loan;
  std::size_t count;
  std::array<Page, max_pages> pages;
};

}  // namespace kvstore
