// A reliable RDMA connection from the first device to itself. Header-only: link with libibverbs.
#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>

#include "support/child.hpp"

namespace pinyard::test {

class Loopback {
 public:
  // Throws if there is no device.
  Loopback() {
    const Owned<ibv_device*, ibv_free_device_list> devices{ibv_get_device_list(nullptr)};
    require(devices && *devices != nullptr, "no RDMA device");
    context_.reset(made(ibv_open_device(*devices)));
    domain_.reset(made(ibv_alloc_pd(context_.get())));
    completions_.reset(made(ibv_create_cq(context_.get(), 4, nullptr, nullptr, 0)));
    ibv_qp_init_attr wanted{.send_cq = completions_.get(),
                            .recv_cq = completions_.get(),
                            .cap = {2, 1, 1, 1},
                            .qp_type = IBV_QPT_RC};
    queue_.reset(made(ibv_create_qp(domain_.get(), &wanted)));
    connect();
  }

  ibv_pd* domain() const { return domain_.get(); }

  // An RDMA read or write, to its end. After a failure the connection is broken.
  ibv_wc_status transfer(ibv_wr_opcode operation, std::span<std::byte> local, std::uint32_t lkey,
                         const void* remote, std::uint32_t rkey) const {
    ibv_sge part{reinterpret_cast<std::uintptr_t>(local.data()),
                 static_cast<std::uint32_t>(local.size()), lkey};
    ibv_send_wr request{
        .sg_list = &part, .num_sge = 1, .opcode = operation, .send_flags = IBV_SEND_SIGNALED};
    request.wr.rdma = {reinterpret_cast<std::uintptr_t>(remote), rkey};
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(queue_.get(), &request, &refused) == 0, "cannot post");
    ibv_wc done{};
    require(eventually([&] { return ibv_poll_cq(completions_.get(), 1, &done) == 1; }),
            "no completion");
    return done.status;
  }

 private:
  template <auto destroy>
  struct Destroy {
    void operator()(auto* object) const { destroy(object); }
  };
  template <class T, auto destroy>
  using Owned = std::unique_ptr<T, Destroy<destroy>>;

  static void require(bool met, const char* otherwise) {
    if (!met) throw std::runtime_error(otherwise);
  }
  template <class T>
  static T* made(T* object) {
    require(object != nullptr, "cannot set up the RDMA device");
    return object;
  }

  void connect() const {
    constexpr std::uint8_t ipv4_gid = 1;
    ibv_qp_attr settings{};
    settings.port_num = 1;
    settings.qp_access_flags =
        IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    settings.path_mtu = IBV_MTU_1024;
    settings.dest_qp_num = queue_->qp_num;
    settings.max_rd_atomic = settings.max_dest_rd_atomic = 1;
    settings.timeout = 18;
    settings.retry_cnt = 7;
    settings.ah_attr = {
        .grh = {.sgid_index = ipv4_gid, .hop_limit = 1}, .is_global = 1, .port_num = 1};
    require(ibv_query_gid(context_.get(), 1, ipv4_gid, &settings.ah_attr.grh.dgid) == 0,
            "no address");

    const auto enter = [&](ibv_qp_state state, int fields) {
      settings.qp_state = state;
      require(ibv_modify_qp(queue_.get(), &settings, IBV_QP_STATE | fields) == 0, "cannot connect");
    };
    enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    enter(IBV_QPS_RTS, IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                           IBV_QP_MAX_QP_RD_ATOMIC);
  }

  Owned<ibv_context, ibv_close_device> context_;
  Owned<ibv_pd, ibv_dealloc_pd> domain_;
  Owned<ibv_cq, ibv_destroy_cq> completions_;
  Owned<ibv_qp, ibv_destroy_qp> queue_;
};

}  // namespace pinyard::test
