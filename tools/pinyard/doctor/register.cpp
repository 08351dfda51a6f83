// Trials of the watcher and of pinning.
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <pinyard/pinyard.h>
#include <pinyard/cache.hpp>
#include <pinyard/registrars/mlock.hpp>
#ifdef PINYARD_WITH_URING
#include <pinyard/registrars/uring.hpp>
#endif

#include "base/failure.hpp"
#include "base/lifetime.hpp"
#include "doctor/trial.hpp"
#include "os/library.hpp"
#include "os/mapping.hpp"
#include "output.hpp"
#include "watch/status.hpp"

namespace pinyard::tool {
namespace {

constexpr std::size_t roomy_memlock = 64 * MiB;
constexpr const char* memlock_cure =
    "Add `* - memlock unlimited` to /etc/security/limits.conf and log in again. For a service, set "
    "`LimitMEMLOCK=infinity`; for a container, pass `--ulimit memlock=-1`.";

struct IdleRegistrar {
  using Key = int;
  static Result<Key> pin(const PinRequest& /*request*/) { return 0; }
  static void unpin(Key /*key*/) {}
};

os::Mapping fresh_pages(std::size_t size) { return os::Mapping::create({.size = size}).value(); }

Buffer whole(const os::Mapping& pages) { return {pages.range().pointer(), pages.size()}; }

void expect_a_hit_and_then_a_miss() {
  auto cache = make_cache(IdleRegistrar{}, {.watch = Watch::hooks}).value();
  const os::Mapping pages = fresh_pages(os::page_size());
  cache.acquire(whole(pages), Access::all).value();
  if (!cache.find(whole(pages), Access::all)) throw std::runtime_error{"memory is not cached"};
  if (::mmap(pages.range().pointer(), pages.size(), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
    throw BadResultAccess{system_failure(errno, "cannot map over a page")};
  }
  if (cache.find(whole(pages), Access::all)) throw std::runtime_error{"a remap went unnoticed"};
}

// A watcher's error reads "reason; cure", where there is a cure.
void add_reason(Finding& finding, std::string_view subject, const Result<void>& outcome) {
  if (outcome) return;
  const std::string_view message = outcome.error().message();
  const std::size_t end = message.find("; ");
  finding.detail += concat(". ", subject, ": ", message.substr(0, end));
  if (end == std::string_view::npos) return;
  finding.cure +=
      concat(finding.cure.empty() ? "" : " ", subject, ": ", message.substr(end + 2), ".");
}

Finding try_watcher() {
  const watch::Status status = watch::start_watcher().value();
  Finding finding{Verdict::off, "nothing watches memory"};
  if (status.level != watch::Level::uncached) {
    expect_a_hit_and_then_a_miss();
    finding = {status.level == watch::Level::full ? Verdict::works : Verdict::limited,
               concat(name_of(status.level), "; a buffer hit, and missed once remapped")};
  }
  finding.cost = cost_of(status);
  add_reason(finding, "Hooks", status.hooks);
  add_reason(finding, "userfaultfd", status.userfaultfd);
  add_reason(finding, "Watch::strict caches only pools", status.strict_mode);
  add_reason(finding, "Without userfaultfd", status.automatic_mode);
  add_reason(finding, "The brk heap is not cached", status.heap);
  return finding;
}

// The capability to lock memory lifts the limit, so only trying tells.
bool can_lock(std::size_t size) {
  const os::Mapping pages = fresh_pages(size);
  return ::mlock2(pages.range().pointer(), size, MLOCK_ONFAULT) == 0;
}

Finding try_mlock() {
  {
    const os::Mapping pages = fresh_pages(os::page_size());
    make_cache(MlockRegistrar{}).value().acquire(whole(pages), Access::local_write).value();
  }
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  std::string detail = "locked a buffer; RLIMIT_MEMLOCK is ";
  detail += limit.rlim_cur == RLIM_INFINITY ? "unlimited" : size_text(limit.rlim_cur);
  if (limit.rlim_cur >= roomy_memlock) return {Verdict::works, detail};
  if (can_lock(roomy_memlock)) return {Verdict::works, detail + ", which does not bind this user"};
  return {Verdict::limited, detail,
          "no more than that is registered at once, so caches evict early and larger buffers fail"};
}

Finding try_uring() {
#ifdef PINYARD_WITH_URING
  io_uring ring{};
  if (const int status = io_uring_queue_init(2, &ring, 0); status < 0) {
    throw BadResultAccess{system_failure(-status, "io_uring_setup")};
  }
  const AtScopeEnd end_ring{[&] { io_uring_queue_exit(&ring); }};
  const os::Mapping pages = fresh_pages(os::page_size());
  auto cache = make_cache(UringRegistrar::create(ring, 4).value()).value();
  const auto held = cache.acquire(whole(pages), Access::local_write);
  if (held) return {Verdict::works, "pinned a fixed buffer"};
  return {Verdict::off, std::string{held.error().message()}, {}, memlock_cure};
#else
  return {Verdict::off, "built without liburing", {}, "Install liburing-dev, and build again."};
#endif
}

// The few calls of libibverbs that open a device, so that the command needs it only if it is there.
struct VerbsCalls {
  void** (*get_device_list)(int*) = nullptr;
  const char* (*get_device_name)(void*) = nullptr;
  void* (*open_device)(void*) = nullptr;
  ibv_pd* (*alloc_pd)(void*) = nullptr;
};

Finding register_with(ibv_pd* domain, const char* device) {
  const os::Mapping pages = fresh_pages(os::page_size());
  pinyard_cache* cache = nullptr;
  pinyard_registration* held = nullptr;
  if (pinyard_cache_create_verbs(domain, nullptr, &cache) != PINYARD_OK) {
    return {Verdict::off, pinyard_last_error(), {}, "Install libibverbs-dev, and build again."};
  }
  const pinyard_status status = pinyard_cache_acquire(
      cache, pages.data(), pages.size(), PINYARD_ACCESS_REMOTE_WRITE, nullptr, &held, nullptr);
  Finding finding{Verdict::works, concat("registered a buffer with ", device)};
  if (status != PINYARD_OK) finding = {Verdict::off, pinyard_last_error(), {}, memlock_cure};
  pinyard_registration_release(held);
  pinyard_cache_destroy(cache);
  return finding;
}

Finding try_rdma() {
  const auto library = os::Library::open("libibverbs.so.1").value();
  VerbsCalls verbs;
  library.bind(verbs.get_device_list, "ibv_get_device_list").value();
  library.bind(verbs.get_device_name, "ibv_get_device_name").value();
  library.bind(verbs.open_device, "ibv_open_device").value();
  library.bind(verbs.alloc_pd, "ibv_alloc_pd").value();

  Finding finding{Verdict::off, "there is no RDMA device"};
  for (void** device = verbs.get_device_list(nullptr); device && *device; ++device) {
    const char* name = verbs.get_device_name(*device);
    void* context = verbs.open_device(*device);
    ibv_pd* domain = context != nullptr ? verbs.alloc_pd(context) : nullptr;
    if (domain != nullptr) return register_with(domain, name);
    finding = {Verdict::off,
               concat("cannot open ", name, ": ", errno_text(errno)),
               {},
               "Let this user open /dev/infiniband/uverbs*; for a container, pass "
               "`--device /dev/infiniband`."};
  }
  return finding;
}

}  // namespace

std::vector<Trial> register_trials() {
  return {
      {"watcher", "", try_watcher, "only pool memory is safe to cache",
       "Make caches with Watch::manual, and report lost pages yourself."},
      {"pinning", "register", try_mlock, "no memory can be registered", memlock_cure},
      {"io_uring", "register", try_uring, "no fixed-buffer reads and writes",
       "Run `sysctl kernel.io_uring_disabled=0`, and allow the io_uring system calls in the "
       "container's seccomp profile. It needs Linux 5.19."},
      {"RDMA", "", try_rdma, "no verbs registrations; transfers inside this machine need none",
       "Run `apt-get install libibverbs1 ibverbs-providers` and load the adapter's driver. Without "
       "an adapter, `rdma link add rxe0 type rxe netdev eth0` makes one in software."},
  };
}

}  // namespace pinyard::tool
