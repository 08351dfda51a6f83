#include "job.hpp"

#include <unistd.h>

#include <cstdlib>

#include "base/format.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

void set_all(std::initializer_list<std::pair<const char*, const char*>> variables) {
  for (const auto& [name, value] : variables) ::setenv(name, value, 1);
}

void confine(Transport transport) {
  set_all({{"OMPI_ALLOW_RUN_AS_ROOT", "1"},
           {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
           {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
           {"OMPI_MCA_hwloc_base_binding_policy", "none"},
           {"OMPI_MCA_mpi_yield_when_idle", "1"},
           {"OMPI_MCA_oob_tcp_if_include", "lo"},
           {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},  // Open MPI 5's names
           {"PRTE_MCA_hwloc_default_binding_policy", "none"},
           {"PMIX_MCA_ptl_tcp_if_include", "lo"},
           {"OMPI_MCA_ras", "^slurm,gridengine"},
           {"OMPI_MCA_plm", "isolated"},
           {"OMPI_MCA_pml", "ob1"},
           {"OMPI_MCA_osc", "rdma"},
           {"OMPI_MCA_btl", "self,vader"},
           {"OMPI_MCA_rcache_grdma_print_stats", "1"},
           {"OMPI_MCA_mpool_pinyard_print_stats", "1"},
           {"OMPI_MCA_smsc_pinyard_print_stats", "1"},
           {"MPIEXEC_TIMEOUT", "120"},
           {"HWLOC_PLUGINS_PATH", "/nonexistent"},  // one of them looks for X displays
           {"UCX_TLS", "self,sm"},                  // MPICH's transports
           {"ASAN_OPTIONS", "detect_leaks=0"}});    // neither MPI frees everything
  if (transport == Transport::shared_memory) return;
  set_all({{"OMPI_MCA_btl", "self,ofi"},
           {"OMPI_MCA_btl_ofi_mode", "2"},
           {"OMPI_MCA_btl_ofi_provider_include", "sockets"},
           {"OMPI_MCA_btl_ofi_progress_mode", "manual"},  // or a thread spins in each rank
           {"FI_PROVIDER", "sockets"},
           {"FI_SOCKETS_IFACE", "lo"}});
}

}  // namespace

std::string built(std::string_view name) { return concat(PROGRAMS "/", name); }

Finished run_job(Transport transport, const Words& command) {
  const TempFolder folder;
  return run_program(command, [&] {
    confine(transport);
    ::setenv("TMPDIR", folder.path().c_str(), 1);
    ASSERT_EQ(::chdir(folder.path().c_str()), 0);
  });
}

Finished run_pair(Transport transport, Words arguments) {
  arguments.insert(arguments.begin(), {built("pinyard"), "mpirun", "-n", "2"});
  return run_job(transport, arguments);
}

testing::AssertionResult ended_well(const Finished& job) {
  if (job.status == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << job.status << "\n" << job.out << job.err;
}

std::uint64_t counted(const Finished& job, std::string_view line, std::string_view name) {
  const std::string label = concat(" ", name, "=");
  std::uint64_t sum = 0;
  for (std::size_t at = 0; (at = job.err.find(line, at)) != std::string::npos; ++at) {
    sum += std::stoull(job.err.substr(job.err.find(label, at) + label.size()));
  }
  return sum;
}

std::size_t occurrences(std::string_view text, std::string_view words) {
  std::size_t found = 0;
  for (std::size_t at = 0; (at = text.find(words, at)) != std::string_view::npos; ++at) ++found;
  return found;
}

}  // namespace pinyard::test
