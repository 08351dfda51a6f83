#include "rdma.hpp"

#include <algorithm>
#include <cerrno>
#include <optional>
#include <stdexcept>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

namespace halo {
namespace {

void check(int error_number, const char* call) {
  if (error_number != 0) throw std::system_error{error_number, std::generic_category(), call};
}

template <class T>
T* made(T* object, const char* call) {
  if (object == nullptr) throw std::system_error{errno, std::generic_category(), call};
  return object;
}

// Over Ethernet, RoCE v2 with an IPv4 address is what a cluster is likeliest to route.
int preference(const ibv_gid_entry& entry) {
  const bool ipv4 = entry.gid.global.subnet_prefix == 0 && entry.gid.raw[10] == 0xff;
  return (entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? 2 : 0) + (ipv4 ? 1 : 0);
}

std::optional<ibv_gid_entry> best_gid(ibv_context* context) {
  std::vector<ibv_gid_entry> table(1024);
  table.resize(std::max<ssize_t>(ibv_query_gid_table(context, table.data(), table.size(), 0), 0));
  std::erase_if(table, [context](const ibv_gid_entry& entry) {
    ibv_port_attr port{};
    return ibv_query_port(context, static_cast<std::uint8_t>(entry.port_num), &port) != 0 ||
           port.state != IBV_PORT_ACTIVE;
  });
  if (table.empty()) return std::nullopt;
  return *std::max_element(table.begin(), table.end(), [](const auto& a, const auto& b) {
    return preference(a) < preference(b);
  });
}

std::uint8_t port_of(const Adapter& adapter) {
  return static_cast<std::uint8_t>(adapter.gid.port_num);
}

}  // namespace

Adapter::Adapter() {
  int count = 0;
  const Owned<ibv_device*, ibv_free_device_list> devices{ibv_get_device_list(&count)};
  for (int i = 0; i < count; ++i) {
    context.reset(ibv_open_device(devices.get()[i]));
    const auto found = context ? best_gid(context.get()) : std::nullopt;
    if (!found) continue;
    gid = *found;
    check(ibv_query_port(context.get(), port_of(*this), &port), "ibv_query_port");
    domain.reset(made(ibv_alloc_pd(context.get()), "ibv_alloc_pd"));
    return;
  }
  throw std::runtime_error{"a neighbour is on another machine, and no RDMA port here is active"};
}

QueuePair::QueuePair(const Adapter& adapter)
    : adapter_{adapter},
      completions_{
          made(ibv_create_cq(adapter.context.get(), 1, nullptr, nullptr, 0), "ibv_create_cq")} {
  ibv_qp_init_attr wanted{.send_cq = completions_.get(),
                          .recv_cq = completions_.get(),
                          .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1},
                          .qp_type = IBV_QPT_RC,
                          .sq_sig_all = 1};
  queues_.reset(made(ibv_create_qp(adapter.domain.get(), &wanted), "ibv_create_qp"));
  modify({.qp_state = IBV_QPS_INIT,
          .qp_access_flags = IBV_ACCESS_REMOTE_READ,
          .port_num = port_of(adapter)},
         IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
}

QueueAddress QueuePair::address() const {
  return {adapter_.gid.gid, queues_->qp_num, adapter_.port.lid, adapter_.port.active_mtu};
}

void QueuePair::connect(const QueueAddress& remote) {
  const ibv_ah_attr route{.grh = {.dgid = remote.gid,
                                  .sgid_index = static_cast<std::uint8_t>(adapter_.gid.gid_index),
                                  .hop_limit = 64},
                          .dlid = remote.lid,
                          .is_global = 1,
                          .port_num = port_of(adapter_)};
  modify({.qp_state = IBV_QPS_RTR,
          .path_mtu = std::min(remote.mtu, adapter_.port.active_mtu),
          .dest_qp_num = remote.number,
          .ah_attr = route,
          .max_dest_rd_atomic = 1,
          .min_rnr_timer = 12},
         IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_AV | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);
  // Seven more tries, four seconds apart.
  modify({.qp_state = IBV_QPS_RTS, .max_rd_atomic = 1, .timeout = 20, .retry_cnt = 7},
         IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
             IBV_QP_RNR_RETRY);
}

void QueuePair::read(std::uint64_t from, std::uint32_t rkey, pinyard::Buffer to,
                     std::uint32_t lkey) {
  ibv_sge piece{to.address(), static_cast<std::uint32_t>(to.size()), lkey};
  ibv_send_wr request{.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_RDMA_READ};
  request.wr.rdma = {from, rkey};
  ibv_send_wr* refused = nullptr;
  check(ibv_post_send(queues_.get(), &request, &refused), "ibv_post_send");

  ibv_wc done{.status = IBV_WC_GENERAL_ERR};
  while (ibv_poll_cq(completions_.get(), 1, &done) == 0) std::this_thread::yield();
  if (done.status != IBV_WC_SUCCESS) {
    throw std::runtime_error{std::string{"RDMA read: "} + ibv_wc_status_str(done.status)};
  }
}

void QueuePair::modify(ibv_qp_attr attributes, int mask) {
  check(ibv_modify_qp(queues_.get(), &attributes, mask | IBV_QP_STATE), "ibv_modify_qp");
}

}  // namespace halo
