// Fills a strip's halos straight from its neighbours' memory: through a Peer on this machine, and
// by RDMA from any other. MPI carries only addresses, handles and "my edges are ready".
#pragma once

#include <array>
#include <optional>
#include <string>

#include <pinyard/cache.hpp>
#include <pinyard/registrars/verbs.hpp>
#include <pinyard/share.hpp>

#include "rdma.hpp"
#include "ring.hpp"
#include "strip.hpp"

namespace halo {

// Every rank makes each call, and failures throw. Keep it until the neighbours have read their
// last.
class Exchange {
 public:
  Exchange(const Ring& ring, const Strip& strip);

  void fill_halos(int step);
  std::string describe();

 private:
  using Key = pinyard::VerbsRegistrar::Key;

  template <std::size_t Room>
  struct Bytes {
    void assign(pinyard::Wire from);
    pinyard::Wire wire() const { return pinyard::Wire{data}.first(size); }

    std::array<std::byte, Room> data;
    std::size_t size;
  };

  // What a neighbour needs in order to read one edge.
  struct Card {
    std::array<std::size_t, 2> edge_offsets;  // in each generation

    Bytes<pinyard::max_address_size> endpoint;
    Bytes<pinyard::max_handle_size> handle;

    QueueAddress queue;
    std::uint64_t address;
    std::uint32_t rkey;
  };

  struct Link {
    Card card{};  // the neighbour's
    pinyard::Peer peer;
    std::optional<QueuePair> queue;
  };

  void offer_locally(Card& card);
  void offer_remotely(Card& card, Link& link);
  void fetch(Link& link, int step, pinyard::Buffer halo);

  const Ring& ring_;
  const Strip& strip_;

  pinyard::Endpoint endpoint_;
  pinyard::Export loan_;

  std::optional<Adapter> adapter_;
  pinyard::Cache<Key> cache_;
  pinyard::Registration<Key> exposed_;

  std::array<Link, 2> links_;
};

}  // namespace halo
