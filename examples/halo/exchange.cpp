#include "exchange.hpp"

#include <algorithm>

namespace halo {

using pinyard::Access;

template <std::size_t Room>
void Exchange::Bytes<Room>::assign(pinyard::Wire from) {
  size = from.size();
  std::copy(from.begin(), from.end(), data.begin());
}

Exchange::Exchange(const Ring& ring, const Strip& strip) : ring_{ring}, strip_{strip} {
  const int machine = ring.machine();
  std::array<bool, 2> is_local{};
  for (const Side side : {above, below}) {
    is_local[opposite(side)] = ring.shift(side, machine) == machine;
  }

  for (const Side side : {above, below}) {
    Card card{};
    for (const int step : {0, 1}) {
      card.edge_offsets[step] =
          (strip.edge(step, side).data() - strip.cells().data()) * sizeof(double);
    }
    is_local[side] ? offer_locally(card) : offer_remotely(card, links_[side]);
    links_[opposite(side)].card = ring.shift(side, card);
  }

  for (Link& link : links_) {
    if (link.queue) {
      link.queue->connect(link.card.queue);
    } else {
      link.peer = endpoint_.connect(link.card.endpoint.wire()).value();
    }
  }
}

void Exchange::offer_locally(Card& card) {
  if (!endpoint_) {
    endpoint_ = pinyard::Endpoint::create().value();
    loan_ = endpoint_.share(strip_.cells(), Access::remote_read).value();
  }
  card.endpoint.assign(endpoint_.address());
  card.handle.assign(loan_.handle());
}

void Exchange::offer_remotely(Card& card, Link& link) {
  if (!adapter_) {
    adapter_.emplace();
    cache_ = pinyard::make_cache(pinyard::VerbsRegistrar{adapter_->domain.get()}).value();
    exposed_ = cache_.acquire(strip_.cells(), Access::remote_read | Access::local_write).value();
  }
  card.queue = link.queue.emplace(*adapter_).address();
  card.address = pinyard::Buffer{strip_.cells()}.address();
  card.rkey = exposed_.key().rkey;
}

// One meeting says both that this step's edges are ready, and that the last step's, which are
// about to be overwritten, have been read.
void Exchange::fill_halos(int step) {
  ring_.meet_neighbours();
  for (const Side side : {above, below}) fetch(links_[side], step, strip_.halo(step, side));
}

void Exchange::fetch(Link& link, int step, pinyard::Buffer halo) {
  const Card& card = link.card;
  const std::size_t offset = card.edge_offsets[step % 2];
  if (link.queue) {
    const auto target = cache_.acquire(halo, Access::local_write).value();  // pinned only once
    link.queue->read(card.address + offset, card.rkey, halo, target.key().lkey);
  } else {
    link.peer.read(card.handle.wire(), offset, halo).value();
  }
}

std::string Exchange::describe() {
  const auto way = [](const Link& link) {
    return std::string{link.queue ? "rdma" : link.peer.mechanism(link.card.handle.wire()).value()};
  };
  std::string text = "above by " + way(links_[above]) + ", below by " + way(links_[below]);
  if (cache_) {
    const pinyard::CacheStats stats = cache_.stats();
    text += "; registered " + std::to_string(stats.misses) + ", cache hits " +
            std::to_string(stats.hits);
  }
  return text;
}

}  // namespace halo
