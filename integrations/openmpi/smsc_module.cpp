#include "smsc_module.hpp"

#include <opal/mca/smsc/base/base.h>
#include <opal/util/output.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <string>

#include <pinyard/share.hpp>

namespace pinyard::openmpi {
namespace {

constexpr const char* modex_key = "smsc.pinyard.1";

// An endpoint admits its own user, by a name that one network namespace sees.
struct Reach {
  static Reach of_this_process() noexcept {
    struct stat network {};
    ::stat("/proc/self/ns/net", &network);
    return {::geteuid(), network.st_ino};
  }
  bool operator==(const Reach&) const = default;

  std::uint64_t user = 0;
  std::uint64_t network_namespace = 0;
};

// What a rank publishes.
struct Contact {
  Wire address() const noexcept { return std::span{address_bytes}.first(address_size); }
  Wire handle() const noexcept { return std::span{handle_bytes}.first(handle_size); }

  Reach reach;
  std::uint32_t address_size = 0;
  std::uint32_t handle_size = 0;
  std::array<std::byte, max_handle_size> handle_bytes{};
  std::array<std::byte, max_address_size> address_bytes{};
};

struct Rank {
  Endpoint endpoint;
  Export all_memory;
  bool print_stats = false;
  std::atomic<bool> complained{false};

  std::mutex mutex;
  std::map<std::string_view, std::uint64_t> bytes_by_mechanism;
};

constinit Rank* this_rank = nullptr;

// It connects at its first copy, since most pairs of a large job never make one.
struct RemoteRank : mca_smsc_endpoint_t {
  Result<void> connect() {
    const std::lock_guard lock{mutex};
    if (connected.load(std::memory_order_relaxed)) return {};
    Result<Peer> made = this_rank->endpoint.connect(contact.address());
    if (!made) return made.error();
    peer = *std::move(made);
    connected.store(true, std::memory_order_release);  // pairs with the acquire in try_copy()
    return {};
  }

  Contact contact;
  std::mutex mutex;
  std::atomic<bool> connected{false};
  Peer peer;
};

Result<void> publish(Contact& contact) noexcept {
  pmix_value_t value{};
  value.type = PMIX_BYTE_OBJECT;
  value.data.bo = {reinterpret_cast<char*>(&contact),
                   offsetof(Contact, address_bytes) + contact.address_size};
  const pmix_status_t status = PMIx_Put(PMIX_LOCAL, modex_key, &value);
  if (status == PMIX_SUCCESS) return {};
  return Error{Errc::system, PMIx_Error_string(status)};
}

// False if that rank runs without this component.
bool fetch_contact(opal_proc_t& rank, Contact& contact) noexcept {
  pmix_proc_t name{};
  OPAL_PMIX_CONVERT_NAME(&name, &rank.proc_name);
  pmix_info_t at_once{};
  PMIx_Info_load(&at_once, PMIX_IMMEDIATE, nullptr, PMIX_BOOL);
  pmix_value_t* value = nullptr;
  if (PMIx_Get(&name, modex_key, &at_once, 1, &value) != PMIX_SUCCESS || value == nullptr) {
    return false;
  }
  const bool fits = value->type == PMIX_BYTE_OBJECT && value->data.bo.size <= sizeof contact;
  if (fits) std::memcpy(static_cast<void*>(&contact), value->data.bo.bytes, value->data.bo.size);
  PMIX_VALUE_RELEASE(value);
  return fits && contact.address_size <= max_address_size && contact.handle_size <= max_handle_size;
}

// With null, btl/sm copies through its own buffers.
mca_smsc_endpoint_t* get_endpoint(opal_proc_t* rank) noexcept try {
  auto remote = std::make_unique<RemoteRank>();
  remote->proc = rank;
  if (fetch_contact(*rank, remote->contact) && remote->contact.reach == Reach::of_this_process()) {
    return remote.release();
  }
  opal_output_verbose(MCA_BASE_VERBOSE_WARN, opal_smsc_base_framework.framework_output,
                      "pinyard: rank %u has no endpoint that this one can reach",
                      rank->proc_name.vpid);
  return nullptr;
} catch (const std::bad_alloc&) {
  return nullptr;
}

void return_endpoint(mca_smsc_endpoint_t* remote) noexcept {
  delete static_cast<RemoteRank*>(remote);
}

[[gnu::cold]] void count(RemoteRank& remote, std::uintptr_t address, std::size_t size) {
  const auto mechanism = remote.peer.mechanism_at(remote.contact.handle(), address, size);
  const std::lock_guard lock{this_rank->mutex};
  this_rank->bytes_by_mechanism[mechanism.value_or("unknown")] += size;
}

template <auto transfer>
Result<void> try_copy(RemoteRank& remote, Buffer local, std::uintptr_t address) {
  if (!remote.connected.load(std::memory_order_acquire)) [[unlikely]] {
    if (Result<void> connected = remote.connect(); !connected) return connected;
  }
  if (this_rank->print_stats) [[unlikely]] {
    count(remote, address, local.size());
  }
  return (remote.peer.*transfer)(remote.contact.handle(), address, local);
}

template <auto transfer>
int copy_with(mca_smsc_endpoint_t* remote, void* local, void* address, std::size_t size,
              void* /*registration*/) noexcept try {
  for (;;) {
    const Result<void> copied = try_copy<transfer>(*static_cast<RemoteRank*>(remote), {local, size},
                                                   reinterpret_cast<std::uintptr_t>(address));
    if (copied) [[likely]] {
      return OPAL_SUCCESS;
    }
    // MPI has no time-outs: that rank lives, and may be stopped in a debugger.
    if (copied.error().code() == Errc::timed_out) continue;
    // A rank that has died is reported by the launcher.
    if (copied.error().code() != Errc::gone && !this_rank->complained.exchange(true)) {
      report("a single copy failed", copied.error());
    }
    return OPAL_ERROR;
  }
} catch (const std::bad_alloc&) {
  return OPAL_ERR_OUT_OF_RESOURCE;
}

void print_statistics(Rank& rank) {
  std::string line = "pinyard smsc:";
  for (const char* always : {"mapped", "xpmem", "cma", "relay"}) rank.bytes_by_mechanism[always];
  for (const auto& [mechanism, bytes] : rank.bytes_by_mechanism) {
    line.append(" ").append(mechanism).append("=").append(std::to_string(bytes));
  }
  opal_output(0, "%s", line.c_str());
}

}  // namespace

Result<void> start_smsc(bool print_stats) {
  auto rank = std::make_unique<Rank>();
  rank->print_stats = print_stats;
  Result<Endpoint> endpoint = Endpoint::create();
  if (!endpoint) return endpoint.error();
  rank->endpoint = *std::move(endpoint);
  Result<Export> all = rank->endpoint.share_all(Access::remote_read | Access::remote_write);
  if (!all) return all.error();
  rank->all_memory = *std::move(all);

  const Wire address = rank->endpoint.address();
  const Wire handle = rank->all_memory.handle();
  Contact contact{.reach = Reach::of_this_process(),
                  .address_size = static_cast<std::uint32_t>(address.size()),
                  .handle_size = static_cast<std::uint32_t>(handle.size())};
  std::ranges::copy(address, contact.address_bytes.begin());
  std::ranges::copy(handle, contact.handle_bytes.begin());
  if (Result<void> published = publish(contact); !published) return published;
  this_rank = rank.release();
  return {};
}

// No MCA_SMSC_FEATURE_CAN_MAP: btl/sm would then map every send above 256 bytes, and it takes no
// refusal for memory that is in no pool.
mca_smsc_module_t& smsc_module() noexcept {
  static constinit mca_smsc_module_t module{.get_endpoint = get_endpoint,
                                            .return_endpoint = return_endpoint,
                                            .copy_to = copy_with<&Peer::write>,
                                            .copy_from = copy_with<&Peer::read>};
  return module;
}

void stop_smsc() noexcept try {
  const std::unique_ptr<Rank> rank{std::exchange(this_rank, nullptr)};
  if (rank != nullptr && rank->print_stats) print_statistics(*rank);
} catch (const std::bad_alloc&) {
  opal_output(0, "pinyard smsc: out of memory");
}

}  // namespace pinyard::openmpi
