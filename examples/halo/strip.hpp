// One rank's rows of a grid that wraps round in both directions, on which heat spreads.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace halo {

enum Side { above, below };

constexpr Side opposite(Side side) { return side == above ? below : above; }

struct Shape {
  std::size_t first_row;  // within the whole grid
  std::size_t rows;
  std::size_t columns;

  // Two generations, each with a halo row on either side.
  std::size_t cells() const { return 2 * (rows + 2) * columns; }
};

// Step N reads generation N % 2 and writes the other, so neighbours may read its edges meanwhile.
class Strip {
 public:
  Strip(const Shape& shape, std::span<double> cells) : shape_{shape}, cells_{cells} {
    for (std::size_t y = 0; y < shape.rows; ++y) {
      for (std::size_t x = 0; x < shape.columns; ++x) {
        row(0, y + 1)[x] = static_cast<double>(((shape.first_row + y) * 7919 + x * x) % 1009);
      }
    }
  }

  std::span<double> cells() const { return cells_; }
  std::span<double> edge(int step, Side side) const {
    return row(step, side == above ? 1 : shape_.rows);
  }
  std::span<double> halo(int step, Side side) const {
    return row(step, side == above ? 0 : shape_.rows + 1);
  }
  std::span<double> interior(int step) const {
    return {row(step, 1).data(), shape_.rows * shape_.columns};
  }

  void relax(int step) const {
    const std::size_t last = shape_.columns - 1;
    for (std::size_t y = 1; y <= shape_.rows; ++y) {
      const auto up = row(step, y - 1), here = row(step, y), down = row(step, y + 1);
      const auto next = row(step + 1, y);
      for (std::size_t x = 0; x <= last; ++x) {
        const double sides = here[x == 0 ? last : x - 1] + here[x == last ? 0 : x + 1];
        next[x] = (here[x] + sides + up[x] + down[x]) / 5;
      }
    }
  }

  // Summed over the ranks, it does not depend on how many there are.
  std::uint64_t checksum(int step) const {
    std::uint64_t sum = 0;
    std::uint64_t position = shape_.first_row * shape_.columns;
    for (const double cell : interior(step)) {
      sum += std::bit_cast<std::uint64_t>(cell) * (2 * position++ + 1);
    }
    return sum;
  }

 private:
  std::span<double> row(int step, std::size_t y) const {
    return cells_.subspan((step % 2 * (shape_.rows + 2) + y) * shape_.columns, shape_.columns);
  }

  Shape shape_;
  std::span<double> cells_;
};

}  // namespace halo
