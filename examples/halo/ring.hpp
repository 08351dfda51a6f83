// The ranks as a ring: all that the example asks of MPI between neighbours.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <span>

#include "strip.hpp"

namespace halo {

struct Ring {
  Ring() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }

  int neighbour(Side side) const { return (rank + (side == above ? size - 1 : 1)) % size; }

  // Every rank sends towards one side, and so receives from the other.
  void shift(Side towards, std::span<const std::byte> out, std::span<std::byte> in) const {
    MPI_Sendrecv(out.data(), static_cast<int>(out.size()), MPI_BYTE, neighbour(towards), towards,
                 in.data(), static_cast<int>(in.size()), MPI_BYTE, neighbour(opposite(towards)),
                 towards, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }

  template <class T>
  T shift(Side towards, const T& out) const {
    T in{};
    shift(towards, std::as_bytes(std::span{&out, 1}), std::as_writable_bytes(std::span{&in, 1}));
    return in;
  }

  // Returns once both neighbours have come this far.
  void meet_neighbours() const {
    for (const Side side : {above, below}) shift(side, {}, {});
  }

  // A number that the ranks of one machine have in common.
  int machine() const {
    MPI_Comm local{};
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local);
    int first = rank;
    MPI_Bcast(&first, 1, MPI_INT, 0, local);
    MPI_Comm_free(&local);
    return first;
  }

  int rank = 0;
  int size = 1;
};

}  // namespace halo
