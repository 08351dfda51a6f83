// mca_smsc_pinyard.so, for Open MPI 5: serves the large messages and one-sided calls of btl/sm, on
// share_all(). It stands in front of Open MPI's own `cma` component, and makes single copies only
// where that one could. So it obeys each ban on ptrace, unless the relay is asked for.
#include "component.hpp"

#include <opal/mca/smsc/base/base.h>
#include <opal/mca/smsc/smsc.h>
#include <opal/util/output.h>
#include <sys/stat.h>
#include <sys/uio.h>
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
#include <utility>

#include <pinyard/share.hpp>

extern "C" [[gnu::visibility("default")]] mca_smsc_component_t mca_smsc_pinyard_component;

namespace pinyard::openmpi {
namespace {

constexpr const char* modex_key = "smsc.pinyard.2";
constexpr int default_priority = 40;

struct SmscParameters {
  bool relay = false;
  bool print_stats = false;
};

constinit SmscParameters parameters;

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
  pid_t pid = 0;
  Contact* own_copy = nullptr;  // in that rank, for a trial of CMA
  std::uint32_t address_size = 0;
  std::uint32_t handle_size = 0;
  std::array<std::byte, max_handle_size> handle_bytes{};
  std::array<std::byte, max_address_size> address_bytes{};
};

struct Rank {
  Endpoint endpoint;
  Export all_memory;
  Contact contact;
  std::atomic<bool> complained{false};

  std::mutex mutex;
  std::map<std::string_view, std::uint64_t> bytes_by_mechanism;
};

constinit Rank* this_rank = nullptr;
constinit mca_smsc_module_t* stock_cma = nullptr;  // null if Open MPI has none here

// It connects at its first copy, since most pairs of a large job never make one.
struct RemoteRank : mca_smsc_endpoint_t {
  ~RemoteRank() {
    if (stock != nullptr) stock_cma->return_endpoint(stock);
  }

  Result<void> connect() {
    const std::lock_guard lock{mutex};
    if (connected.load(std::memory_order_relaxed)) return {};
    Result<Peer> made = this_rank->endpoint.connect(contact.address());
    if (!made) {
      stock_only.store(stock != nullptr, std::memory_order_relaxed);
      return made.error();
    }
    peer = *std::move(made);
    connected.store(true, std::memory_order_release);  // pairs with the acquire in try_copy()
    return {};
  }

  Contact contact;
  mca_smsc_endpoint_t* stock = nullptr;  // of stock_cma: it copies what `peer` cannot
  std::atomic<bool> stock_only{false};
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

// Open MPI's own trial is kcmp(), which a seccomp filter may allow while it denies these two.
bool cma_reaches(const Contact& contact) noexcept {
  std::array<std::byte, max_handle_size> seen{};
  const iovec here{seen.data(), seen.size()};
  const iovec there{&contact.own_copy->handle_bytes, seen.size()};
  return ::process_vm_readv(contact.pid, &here, 1, &there, 1, 0) == std::ssize(seen) &&
         seen == contact.handle_bytes &&
         ::process_vm_writev(contact.pid, nullptr, 0, nullptr, 0, 0) == 0;
}

// With null, btl/sm copies through its own buffers.
mca_smsc_endpoint_t* get_endpoint(opal_proc_t* rank) noexcept try {
  auto remote = std::make_unique<RemoteRank>();
  remote->proc = rank;
  const bool has_plugin = fetch_contact(*rank, remote->contact);
  if (stock_cma != nullptr && (!has_plugin || cma_reaches(remote->contact))) {
    remote->stock = stock_cma->get_endpoint(rank);
  }
  remote->stock_only = !has_plugin || remote->contact.reach != Reach::of_this_process();
  if (remote->stock != nullptr || (parameters.relay && !remote->stock_only))
    return remote.release();
  opal_output_verbose(MCA_BASE_VERBOSE_WARN, opal_smsc_base_framework.framework_output,
                      "pinyard: no single copies from rank %u, since CMA does not reach it",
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

using Transfer = Result<void> (Peer::*)(Wire, std::size_t, Buffer) noexcept;

template <Transfer transfer>
Result<void> try_copy(RemoteRank& remote, Buffer local, std::uintptr_t address) {
  if (!remote.connected.load(std::memory_order_acquire)) [[unlikely]] {
    if (Result<void> connected = remote.connect(); !connected) return connected;
  }
  if (parameters.print_stats) [[unlikely]] {
    count(remote, address, local.size());
  }
  return (remote.peer.*transfer)(remote.contact.handle(), address, local);
}

template <Transfer transfer, auto stock_transfer>
int copy_with(mca_smsc_endpoint_t* endpoint, void* local, void* address, std::size_t size,
              void* /*registration*/) noexcept try {
  auto& remote = *static_cast<RemoteRank*>(endpoint);
  while (!remote.stock_only.load(std::memory_order_relaxed)) {
    const Result<void> copied =
        try_copy<transfer>(remote, {local, size}, reinterpret_cast<std::uintptr_t>(address));
    if (copied) [[likely]] {
      return OPAL_SUCCESS;
    }
    if (remote.stock != nullptr) break;
    // MPI has no time-outs: that rank lives, and may be stopped in a debugger.
    if (copied.error().code() == Errc::timed_out) continue;
    // A rank that has died is reported by the launcher.
    if (copied.error().code() != Errc::gone && !this_rank->complained.exchange(true)) {
      report("a single copy failed", copied.error());
    }
    return OPAL_ERROR;
  }
  return (stock_cma->*stock_transfer)(remote.stock, local, address, size, nullptr);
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

// Opens this rank's endpoint, and publishes it to the others of the machine.
Result<void> start() noexcept try {
  auto rank = std::make_unique<Rank>();
  Result<Endpoint> endpoint =
      Endpoint::create({.mechanisms = parameters.relay ? "" : "mapped,cma"});
  if (!endpoint) return endpoint.error();
  rank->endpoint = *std::move(endpoint);
  Result<Export> all = rank->endpoint.share_all(Access::remote_read | Access::remote_write);
  if (!all) return all.error();
  rank->all_memory = *std::move(all);

  const Wire address = rank->endpoint.address();
  const Wire handle = rank->all_memory.handle();
  Contact& contact = rank->contact;
  contact = {.reach = Reach::of_this_process(),
             .pid = ::getpid(),
             .own_copy = &contact,
             .address_size = static_cast<std::uint32_t>(address.size()),
             .handle_size = static_cast<std::uint32_t>(handle.size())};
  std::ranges::copy(address, contact.address_bytes.begin());
  std::ranges::copy(handle, contact.handle_bytes.begin());
  if (Result<void> published = publish(contact); !published) return published;
  this_rank = rank.release();
  return {};
} catch (const std::bad_alloc&) {
  return Error::literal(Errc::exhausted, "out of memory");
}

// No MCA_SMSC_FEATURE_CAN_MAP: btl/sm would then map every send above 256 bytes, and it takes no
// refusal for memory that is in no pool.
constinit mca_smsc_module_t module{
    .get_endpoint = get_endpoint,
    .return_endpoint = return_endpoint,
    .copy_to = copy_with<&Peer::write, &mca_smsc_module_t::copy_to>,
    .copy_from = copy_with<&Peer::read, &mca_smsc_module_t::copy_from>};

// The one that Open MPI would have chosen. By now its list has those that work, best first.
const mca_smsc_component_t* stock_component() noexcept {
  mca_base_component_list_item_t* item = nullptr;
  OPAL_LIST_FOREACH(item, &opal_smsc_base_framework.framework_components,
                    mca_base_component_list_item_t) {
    const auto* component = reinterpret_cast<const mca_smsc_component_t*>(item->cli_component);
    if (component != &mca_smsc_pinyard_component) return component;
  }
  return nullptr;
}

mca_smsc_module_t* enable() noexcept {
  const mca_smsc_component_t* const stock = stock_component();
  const bool is_cma =
      stock != nullptr && std::string_view{stock->smsc_version.mca_component_name} == "cma";
  stock_cma = is_cma ? stock->enable() : nullptr;
  if (stock_cma != nullptr || parameters.relay) {
    const Result<void> started = start();
    if (started) return &module;
    report("single copies left to Open MPI", started.error());
  }
  return stock != nullptr ? stock->enable() : nullptr;
}

int query() noexcept {
  return mca_smsc_pinyard_component.priority >= 0 ? OPAL_SUCCESS : OPAL_ERR_NOT_AVAILABLE;
}

int close_component() noexcept try {
  const std::unique_ptr<Rank> rank{std::exchange(this_rank, nullptr)};
  if (rank != nullptr && parameters.print_stats) print_statistics(*rank);
  return OPAL_SUCCESS;
} catch (const std::bad_alloc&) {
  return OPAL_ERR_OUT_OF_RESOURCE;
}

int register_parameters() {
  mca_smsc_component_t& self = mca_smsc_pinyard_component;
  self.priority = default_priority;
  parameters = {};
  add_parameter(self.smsc_version, "priority", "Open MPI's own cma has 37, and its xpmem 42",
                MCA_BASE_VAR_TYPE_INT, &self.priority);
  add_parameter(self.smsc_version, "relay",
                "Reach other ranks' memory even where ptrace is forbidden: shared pools through a "
                "mapping, and all else through pinyard's relay, which is slow",
                MCA_BASE_VAR_TYPE_BOOL, &parameters.relay);
  add_parameter(self.smsc_version, "print_stats",
                "Print how many bytes each mechanism copied, at the end", MCA_BASE_VAR_TYPE_BOOL,
                &parameters.print_stats);
  return OPAL_SUCCESS;
}

}  // namespace
}  // namespace pinyard::openmpi

mca_smsc_component_t mca_smsc_pinyard_component{
    .smsc_version = pinyard::openmpi::named({MCA_SMSC_BASE_VERSION_1_0_0}, "pinyard",
                                            pinyard::openmpi::register_parameters,
                                            pinyard::openmpi::close_component),
    .smsc_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .priority = pinyard::openmpi::default_priority,
    .query = pinyard::openmpi::query,
    .enable = pinyard::openmpi::enable,
};
