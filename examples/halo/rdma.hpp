// Just enough of verbs to read a neighbour's memory.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>

#include <pinyard/buffer.hpp>

namespace halo {

template <auto destroy>
struct Calls {
  void operator()(auto* object) const { destroy(object); }
};
template <class T, auto destroy>
using Owned = std::unique_ptr<T, Calls<destroy>>;

// The first active port of any RDMA adapter. Throws if there is none.
struct Adapter {
  Adapter();

  Owned<ibv_context, ibv_close_device> context;
  Owned<ibv_pd, ibv_dealloc_pd> domain;
  ibv_port_attr port{};
  ibv_gid_entry gid{};
};

struct QueueAddress {
  ibv_gid gid;
  std::uint32_t number;
  std::uint16_t lid;
  ibv_mtu mtu;
};

// One end of a reliable connection. Failures throw.
class QueuePair {
 public:
  explicit QueuePair(const Adapter& adapter);

  QueueAddress address() const;
  void connect(const QueueAddress& remote);
  void read(std::uint64_t from, std::uint32_t rkey, pinyard::Buffer to, std::uint32_t lkey);

 private:
  void modify(ibv_qp_attr attributes, int mask);

  const Adapter& adapter_;
  Owned<ibv_cq, ibv_destroy_cq> completions_;
  Owned<ibv_qp, ibv_destroy_qp> queues_;
};

}  // namespace halo
