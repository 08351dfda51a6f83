// pinyard beside the bare driver, in interleaved rounds. Against the double it only shows that the
// program runs, and prints no figure.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "base/format.hpp"
#include "cuda/check/check.hpp"
#include "cuda/owner.hpp"

namespace pinyard::test {
namespace {

struct Contender {
  int calls;  // in a round
  std::function<void()> call;
};

double microseconds_for_each(const Contender& contender) {
  const int calls = on_double() ? 1 : contender.calls;
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; ++i) contender.call();
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  return taken.count() / calls;
}

double median(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

bool reaches(double target, const std::string& title, const Contender& ours,
             const Contender& driver) {
  std::vector<double> our_times;
  std::vector<double> driver_times;
  for (int round = 0; round < (on_double() ? 1 : 15); ++round) {
    our_times.push_back(microseconds_for_each(ours));
    driver_times.push_back(microseconds_for_each(driver));
  }
  if (on_double()) {
    std::printf("%-44s ran; the double's timings mean nothing\n", title.c_str());
    return true;
  }
  const double ratio = median(driver_times) / median(our_times);
  std::printf("%-44s %10.3f %10.3f %8.2f %7.2f %s\n", title.c_str(), median(our_times),
              median(driver_times), ratio, target, ratio >= target ? "ok" : "MISSED");
  return ratio >= target;
}

bool measure_map(Owner& owner, Peer& peer) {
  const ExportedBuffer lent = owner.lend_new(4 * MiB, 1);
  // Another allocation: opening one that is open already would only count.
  const RawExport raw = owner.export_raw(4 * MiB);
  const auto open_and_close = [&] {
    CUdeviceptr address = 0;
    CU(cuIpcOpenMemHandle(&address, raw.handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    CU(cuIpcCloseMemHandle(address));
  };
  return reaches(100, "cached map, beside open and close",
                 {20000, [&] { must(peer.map(lent.handle(), Access::remote_read)); }},
                 {50, open_and_close});
}

bool measure_read(Owner& owner, Peer& peer, std::size_t size) {
  const ExportedBuffer lent = owner.lend_new(size, 1);
  const Buffer source = allocate_filled(size, 1);
  const Buffer checked = allocate(size);
  const Buffer target = allocate(size);
  CUstream stream = create_stream();
  const auto device_copy = [&] {
    CU(cuMemcpyAsync(target.address(), source.address(), size, stream));
    CU(cuStreamSynchronize(stream));
  };
  const bool reached =
      reaches(0.95, concat("read of ", Size{size}, ", beside a device copy"),
              {100, [&] { peer.read(lent.handle(), 0, checked).value(); }}, {100, device_copy});
  if (!holds(checked, 1)) throw std::runtime_error{"read gave the wrong bytes"};
  owner.revoke_and_free(lent);
  for (const Buffer buffer : {source, checked, target}) release(buffer);
  return reached;
}

}  // namespace

bool run_benchmark() {
  std::printf("\n%-44s %10s %10s %8s %7s\n", "benchmark (median microseconds)", "pinyard", "driver",
              "ratio", "target");
  const Card card;
  return in_child([] {
    Owner owner;
    use_gpu();
    Endpoint endpoint = must(Endpoint::create());
    Peer peer = must(endpoint.connect(owner.address()));
    bool reached = measure_map(owner, peer);
    for (std::size_t size = 16 * MiB; size <= (on_double() ? 16 : 256) * MiB; size *= 4) {
      reached = measure_read(owner, peer, size) && reached;
    }
    if (!reached) throw std::runtime_error{"a target was missed"};
  });
}

}  // namespace pinyard::test
