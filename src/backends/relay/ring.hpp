// The memory through which an owner relays bytes for one borrower.
//
// The borrower posts requests over the socket, each for one cell. The owner carries out a request
// at once and in full, so it never waits for the borrower; the borrower copies one cell while the
// owner copies the next. If either dies, the ring is never used again.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "base/arithmetic.hpp"
#include "component/mechanism.hpp"

namespace pinyard::backends::relay {

inline constexpr std::uint32_t cell_count = 4;
inline constexpr std::uint32_t cell_size = 256 * KiB;
inline constexpr std::uint32_t max_rows = 1024;  // in a cell; as many as one preadv() takes

struct Request {
  std::uint64_t offset = 0;  // in the export
  std::uint32_t size = 0;
  std::uint16_t cell = 0;
  std::uint16_t writes = 0;  // to the export
  std::uint64_t rows = 0;    // unless 0, the cell's Ring::rows stand in for `offset` and `size`
};

enum class Status : std::uint32_t { done, ended, refused, hole, out_of_memory, failed };

struct Ring {
  struct Outcome {
    std::atomic<Status> status;
    std::atomic<std::uint32_t> copied;
  };

  // Their bytes follow each other in the cell.
  struct Row {
    std::atomic<std::uint64_t> offset;
    std::atomic<std::uint32_t> size;
  };

  std::atomic<std::uint32_t> served;  // requests so far; a futex
  std::array<Outcome, cell_count> outcomes;
  alignas(64) std::atomic<std::uint32_t> borrower_sleeps;
  std::atomic<std::uint32_t> abandoned;  // the borrower has given up: drop what it has posted
  alignas(4096) std::array<std::array<std::byte, cell_size>, cell_count> cells;
  std::array<std::array<Row, max_rows>, cell_count> rows;
};

Result<std::unique_ptr<component::Proxy>> make_proxy();
std::unique_ptr<component::Link> make_link(component::Remote& owner);

}  // namespace pinyard::backends::relay
