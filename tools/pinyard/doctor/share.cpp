// A trial of each mechanism, between two processes.
#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

#include "api/description.hpp"
#include "base/arithmetic.hpp"
#include "doctor/partner.hpp"
#include "doctor/trial.hpp"
#include "output.hpp"

namespace pinyard::tool {
namespace {

constexpr std::size_t transfer_size = 256 * KiB;

struct Advice {
  std::string_view mechanism;
  const char* cost;
  const char* cure;
};

constexpr Advice mechanism_advice[] = {
    {"mapped", "pool blocks cannot be mapped, and are copied by a slower mechanism",
     "Allow memfd_create and passing descriptors over Unix sockets in the seccomp profile."},
    {"xpmem", "memory outside a pool cannot be mapped; cma or relay copies it instead",
     "Install XPMEM's module and libxpmem (github.com/openucx/xpmem), then run `modprobe xpmem` "
     "and `chmod 666 /dev/xpmem`. Or allocate from a shared pool, which is as fast."},
    {"cma",
     "without xpmem, memory outside a pool goes by relay: two copies, and the owner's thread",
     "Under Yama, set EndpointOptions::allow_any_ptracer or run "
     "`sysctl kernel.yama.ptrace_scope=0`. For a container, pass `--cap-add SYS_PTRACE`."},
    {"relay", "no transfers where the other mechanisms are denied",
     "Allow memfd_create, threads and Unix sockets in the seccomp profile."},
    {"cuda", "GPU memory cannot be shared between processes", "See CUDA above."},
    {"", "transfers use another mechanism", "Consult this plug-in's own manual."},
};

// The borrower is the owner's child: Yama treats that as it treats unrelated processes.
void borrow(const Line& owner, const std::string& mechanism) {
  const std::string address = owner.receive();
  const std::string handle = owner.receive();
  Endpoint endpoint = Endpoint::create({.mechanisms = mechanism}).value();
  Peer peer = endpoint.connect(wire_of(address)).value();
  peer.supports(mechanism).value();

  std::vector<std::byte> bytes(transfer_size);
  peer.read(wire_of(handle), 0, bytes).value();
  expect_sample(bytes, 3);
  write_sample(bytes, 4);
  peer.write(wire_of(handle), 0, bytes).value();
  owner.send("written");
}

Finding try_mechanism(const std::string& mechanism) {
  // Forked first, so that it inherits neither the bytes nor a started GPU driver.
  const Partner borrower{[&](const Line& owner) { borrow(owner, mechanism); }};
  api::query_mechanism(mechanism).value();

  const bool on_gpu = mechanism == "cuda";
  const bool pooled = on_gpu || mechanism == "mapped";
  std::vector<std::byte> heap(transfer_size);
  Block block;
  if (pooled) {
    const PoolOptions options{.size = 4 * transfer_size,
                              .memory = on_gpu ? Memory::cuda : Memory::host,
                              .shared = !on_gpu};
    block = Pool::create(options).value().allocate(transfer_size).value();
  }
  const Buffer buffer = pooled ? block.buffer() : Buffer{heap};
  write_sample(buffer, 3);

  Endpoint endpoint = Endpoint::create({.mechanisms = mechanism}).value();
  const Export loan = endpoint.share(buffer, Access::remote_read | Access::remote_write).value();
  borrower.send(endpoint.address());
  borrower.send(loan.handle());
  borrower.receive();
  expect_sample(buffer, 4);
  return {Verdict::works,
          fmt::format("another process read and wrote {} memory", on_gpu   ? "GPU"
                                                                  : pooled ? "pool"
                                                                           : "heap")};
}

}  // namespace

std::vector<Trial> share_trials() {
  std::vector<Trial> trials;
  const api::Description description = api::describe_without_queries();
  for (const api::ComponentDescription& component : description.components) {
    if (component.kind != "mechanism") continue;
    const std::string name{component.name};
    const Advice* advice = mechanism_advice;
    while (!advice->mechanism.empty() && advice->mechanism != name) ++advice;
    const bool carries_any_buffer = name != "mapped" && name != "cuda";
    trials.push_back({"share: " + name, carries_any_buffer ? "share" : "",
                      [name] { return try_mechanism(name); }, advice->cost, advice->cure});
  }
  return trials;
}

}  // namespace pinyard::tool
