// Register and deregister through Open MPI's own rcache interface. One program, with either
// component behind the name "grdma":
//
//   bench_mpi_rcache pinyard|stock single|multiple [BENCHMARK OPTIONS]
//
// The second word is the thread level. Above "single", Open MPI counts with atomic instructions.

#include "opal_linkage.hpp"

#include <opal/mca/rcache/base/base.h>
#include <opal/runtime/opal.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "cache/cases.hpp"

namespace bench {
namespace {

bool stock = false;

class OpalRcache {
 public:
  explicit OpalRcache(std::size_t /*limit*/) {
    using Record = mca_rcache_base_registration_t;
    const auto pin = [](void* self, void*, std::size_t, Record*) {
      ++static_cast<OpalRcache*>(self)->misses_;
      return int{OPAL_SUCCESS};
    };
    const auto unpin = [](void*, Record*) { return int{OPAL_SUCCESS}; };
    mca_rcache_base_resources_t resources{name_.data(), this, sizeof(Record), pin, unpin};
    rcache_ = mca_rcache_base_module_create("grdma", nullptr, &resources);
    if (rcache_ == nullptr) throw std::runtime_error{"no rcache"};
    const int version = rcache_->rcache_component->rcache_version.mca_component_major_version;
    if ((version == OPAL_MAJOR_VERSION) != stock) throw std::runtime_error{"the wrong component"};
  }
  OpalRcache(const OpalRcache&) = delete;
  ~OpalRcache() { mca_rcache_base_module_destroy(rcache_); }

  void use(void* address, std::size_t size) {
    mca_rcache_base_registration_t* record = nullptr;
    if (rcache_->rcache_register(rcache_, address, size, 0, MCA_RCACHE_ACCESS_ANY, &record) != 0) {
      throw std::runtime_error{"cannot register"};
    }
    rcache_->rcache_deregister(rcache_, record);
  }

  std::size_t misses() const { return misses_; }

 private:
  std::string name_ = "bench";
  std::atomic<std::size_t> misses_{0};
  mca_rcache_base_module_t* rcache_ = nullptr;
};

// What a program pays that frees its buffer after each transfer.
void fresh_mapping(benchmark::State& state) {
  OpalRcache cache{SIZE_MAX};
  cache.use(Regions{1}[0], Regions::size);  // starts the watcher
  for (auto _ : state) cache.use(Regions{1}[0], Regions::size);
  if (cache.misses() - 1 != static_cast<std::size_t>(state.iterations()))
    state.SkipWithError("stale");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (argc != 3) {
    std::fputs("usage: bench_mpi_rcache pinyard|stock single|multiple\n", stderr);
    return 2;
  }
  bench::stock = std::string{argv[1]} == "stock";
  ::setenv("OMPI_MCA_opal_mca_base_component_path",
           bench::stock ? "SYSTEM_DEFAULT" : PLUGINS ":SYSTEM_DEFAULT", 1);
  ::setenv("HWLOC_PLUGINS_PATH", "/nonexistent", 1);  // one of them looks for X displays
  if (opal_init(nullptr, nullptr) != OPAL_SUCCESS ||
      mca_base_framework_open(&opal_rcache_base_framework, MCA_BASE_OPEN_DEFAULT) != OPAL_SUCCESS) {
    return 1;
  }
  opal_set_using_threads(std::string{argv[2]} == "multiple");

  using bench::OpalRcache;
  using benchmark::RegisterBenchmark;
  RegisterBenchmark("hot", bench::hot<OpalRcache>);
  RegisterBenchmark("random", bench::random_among<OpalRcache>)->Arg(1000);
  RegisterBenchmark("two_threads", bench::two_threads<OpalRcache>)
      ->Arg(2)
      ->Threads(2)
      ->UseRealTime();
  RegisterBenchmark("fresh_mapping", bench::fresh_mapping)->UseRealTime();
  benchmark::RunSpecifiedBenchmarks();
}
