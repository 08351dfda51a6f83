// The same pages by ucp_get_nbx(), all started before any is awaited. The client knows their
// addresses already, so there is no request. The owner polls, in case UCX needs its help.
//
// With SHARED_STORE=1 in the environment the store is UCX's own shared memory. ucp_get_nbx()
// would still take CMA, so the client copies from ucp_rkey_ptr(), which is UCX's fastest way.
#include <sys/prctl.h>
#include <sys/socket.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "kvstore/requests.hpp"

namespace bench {
namespace {

void check(ucs_status_t status) {
  if (status != UCS_OK) throw std::runtime_error{ucs_status_string(status)};
}

bool allocates() { return std::getenv("SHARED_STORE") != nullptr; }

struct Side {
  Side() {
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_RMA;
    check(ucp_init(&features, nullptr, &context));
    const ucp_worker_params_t defaults{};
    check(ucp_worker_create(context, &defaults, &worker));
  }

  // With no address, UCX allocates.
  ucp_mem_h map(void* address, std::size_t size) const {
    ucp_mem_map_params_t range{};
    range.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                       UCP_MEM_MAP_PARAM_FIELD_FLAGS;
    range.address = address;
    range.length = size;
    range.flags = address == nullptr ? UCP_MEM_MAP_ALLOCATE : 0;
    ucp_mem_h mapped = nullptr;
    check(ucp_mem_map(context, &range, &mapped));
    return mapped;
  }

  ucp_context_h context = nullptr;
  ucp_worker_h worker = nullptr;
};

[[noreturn]] void be_owner(int socket) {
  const Side owner;
  ucp_mem_h store = owner.map(allocates() ? nullptr : ordinary_pages(store_pages).data(),
                              store_pages * page_size);
  ucp_mem_attr_t where{};
  where.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS;
  check(ucp_mem_query(store, &where));
  for (std::size_t page = 0; page < store_pages; ++page) {
    std::ranges::fill(words_of(static_cast<std::byte*>(where.address) + page * page_size), page);
  }
  ucp_address_t* address = nullptr;
  void* key = nullptr;
  std::size_t address_size = 0, key_size = 0;
  check(ucp_worker_get_address(owner.worker, &address, &address_size));
  check(ucp_rkey_pack(owner.context, store, &key, &key_size));
  ::send(socket, address, address_size, 0);
  ::send(socket, key, key_size, 0);
  ::send(socket, &where.address, sizeof where.address, 0);
  for (;;) ucp_worker_progress(owner.worker);
}

int start_owner() {
  ::setenv("UCX_TLS", "self,sm", 1);
  std::array<int, 2> sockets{};
  ::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data());
  if (::fork() == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    be_owner(sockets[1]);
  }
  ::close(sockets[1]);
  return sockets[0];
}

struct Reader {
  Reader() {
    std::vector<std::byte> bytes(64 << 10);
    const auto receive = [&](void* into, std::size_t size) {
      if (::recv(socket, into, size, 0) <= 0) throw std::runtime_error{"the owner has failed"};
    };
    receive(bytes.data(), bytes.size());
    ucp_ep_params_t to{};
    to.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    to.address = reinterpret_cast<ucp_address_t*>(bytes.data());
    check(ucp_ep_create(side.worker, &to, &endpoint));
    receive(bytes.data(), bytes.size());
    check(ucp_ep_rkey_unpack(endpoint, bytes.data(), &key));
    receive(&base, sizeof base);
    if (allocates()) check(ucp_rkey_ptr(key, base, &mapped));
  }

  void fetch(std::span<const Wanted> request) {
    if (mapped != nullptr) {
      for (const auto& [page, offset] : request) {
        std::memcpy(&memory[offset], static_cast<std::byte*>(mapped) + page * page_size, page_size);
      }
      return;
    }
    ucp_request_param_t how{};
    how.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH;
    how.memh = registered;
    pending.clear();
    for (const auto& [page, offset] : request) {
      void* started =
          ucp_get_nbx(endpoint, &memory[offset], page_size, base + page * page_size, key, &how);
      if (UCS_PTR_IS_ERR(started)) check(UCS_PTR_STATUS(started));
      if (started != nullptr) pending.push_back(started);
    }
    for (void* started : pending) {
      while (ucp_request_check_status(started) == UCS_INPROGRESS) ucp_worker_progress(side.worker);
      ucp_request_free(started);
    }
  }

  int socket = start_owner();
  Side side;
  std::span<std::byte> memory = ordinary_pages(client_pages);
  ucp_mem_h registered = side.map(memory.data(), memory.size());
  ucp_ep_h endpoint = nullptr;
  ucp_rkey_h key = nullptr;
  std::uint64_t base = 0;
  void* mapped = nullptr;
  std::vector<void*> pending;
};

void get(benchmark::State& state) {
  static Reader reader;
  run_requests(state, reader.memory,
               [](std::span<const Wanted> request) { reader.fetch(request); });
}
BENCHMARK(get)->UseRealTime();

}  // namespace
}  // namespace bench
