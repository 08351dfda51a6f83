// `pinyard mpirun`, mostly against a double of mpirun that shows what it was given.
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>

#include "base/format.hpp"
#include "base/sanitizers.hpp"
#include "job.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

class Mpirun : public testing::Test {
 protected:
  void add_program(std::string_view name, std::string_view script) const {
    write_file(folder_ / name, concat("#!/bin/sh\n", script));
    ::chmod((folder_ / name).c_str(), 0755);
  }

  void add_mpirun(std::string_view version = "mpirun (Open MPI) " OPENMPI_RELEASE) const {
    add_program("mpirun", concat("[ \"$1\" != --version ] || { echo '", version, "'; exit; }\n",
                                 "printf '<%s>' \"${OMPI_MCA_opal_mca_base_component_path-"
                                 "$OMPI_MCA_mca_base_component_path}\" \"$@\"\n",
                                 "exit 7\n"));
  }

  Finished run(Words arguments, const char* component_path = nullptr) const {
    arguments.insert(arguments.begin(), {pinyard_, "mpirun"});
    return run_program(arguments, [&] {
      ::setenv("PATH", folder_.path().c_str(), 1);
      ::unsetenv("OMPI_MCA_mca_base_component_path");
      if (component_path != nullptr)
        ::setenv("OMPI_MCA_mca_base_component_path", component_path, 1);
    });
  }

  void expect_refusal(std::string_view words) const {
    const Finished refused = run({"-n", "2", "program"});
    EXPECT_EQ(refused.status, 1);
    EXPECT_EQ(refused.out, "");
    EXPECT_EQ(occurrences(refused.err, words), 1U) << refused.err;
  }

  const TempFolder folder_;
  std::string pinyard_ = built("pinyard");
  const std::string plugins_ = std::filesystem::canonical(BUILD_FOLDER) / "lib/pinyard/openmpi";
};

TEST_F(Mpirun, PassesOnEveryArgumentAndTheStatus) {
  add_mpirun();
  for (const Words& arguments : std::vector<Words>{
           {},
           {"-np", "2", "--bind-to", "none", "a b", "", "--help", "--json", ":", "[1,2]", "$HOME"},
           {"--oversubscribe", "--", "program", "--", "++"},
           {"-H", "a,b", "-h"},
           {"--help"},
           {"stat", "info"}}) {
    std::string expected = concat("<", plugins_, ":SYSTEM_DEFAULT:USER_DEFAULT>");
    for (const std::string& argument : arguments) expected += concat("<", argument, ">");
    const Finished finished = run(arguments);
    EXPECT_EQ(finished.out, expected) << finished.err;
    EXPECT_EQ(finished.status, 7);
  }
}

TEST_F(Mpirun, KeepsTheUsersComponentPath) {
  add_mpirun();
  add_program("ompi_info", "echo 'mca:mca:base:param:mca_base_component_path:value:\"/site:/x\"'");
  EXPECT_EQ(run({}).out, concat("<", plugins_, ":/site:/x>"));
  EXPECT_EQ(
      run({"--mca", "mca_base_component_path", "/given"}, "/set").out,
      OPENMPI_RELEASE[0] == '4'
          ? concat("<", plugins_, ":/set><--mca><mca_base_component_path><", plugins_, ":/given>")
          : concat("<", plugins_, ":/given><--mca><mca_base_component_path></given>"));
}

TEST_F(Mpirun, RefusesAnotherRelease) {
  add_mpirun("mpirun (Open MPI) 3.1.6");
  expect_refusal("built for Open MPI " OPENMPI_RELEASE);
  add_mpirun("mpirun (Open MPI) " OPENMPI_RELEASE "1");
  expect_refusal(OPENMPI_RELEASE "1");
}

TEST_F(Mpirun, PicksTheSetOfTheReleaseThatItFinds) {
  std::filesystem::create_directory(folder_ / "bin");
  std::filesystem::copy(pinyard_, folder_ / "bin");
  pinyard_ = folder_ / "bin/pinyard";
  const std::filesystem::path sets = std::filesystem::canonical(folder_.path()) / "lib/pinyard";
  for (const auto& [name, release] :
       {std::pair{"openmpi", "5.0.7"}, std::pair{"openmpi-4.1.4", "4.1.4"},
        std::pair{"openmpi-5.0.7", "5.0.7"}}) {
    std::filesystem::create_directories(sets / name);
    write_file(sets / name / "built-for", concat(release, "\n"));
    write_file(sets / name / "mca_mpool_pinyard.so", "");
  }
  for (const char* release : {"4.1.4", "5.0.7"}) {
    add_mpirun(concat("mpirun (Open MPI) ", release));
    EXPECT_EQ(run({}, "/set").out, concat("<", sets.native(), "/openmpi-", release, ":/set>"));
  }
  add_mpirun("mpirun (Open MPI) 5.0.8");
  expect_refusal("built for Open MPI 4.1.4 or 5.0.7");
}

TEST_F(Mpirun, RefusesAnotherMpi) {
  add_mpirun("HYDRA build details:");
  expect_refusal("is not Open MPI");
}

TEST_F(Mpirun, SaysWhatIsMissing) {
  expect_refusal("no mpirun in PATH");
  std::filesystem::create_directory(folder_ / "bin");
  std::filesystem::copy(pinyard_, folder_ / "bin");
  pinyard_ = folder_ / "bin/pinyard";
  expect_refusal("no Open MPI plug-ins");
}

TEST_F(Mpirun, WorksWhereItIsInstalled) {
  if (under_sanitizer) GTEST_SKIP() << "Open MPI patches the calls that a sanitizer intercepts";
  ASSERT_TRUE(ended_well(
      run_program({CMAKE_PROGRAM, "--install", BUILD_FOLDER, "--prefix", folder_ / "first"})));
  std::filesystem::rename(folder_ / "first", folder_ / "moved here");
  const Finished job = run_job(Transport::loopback, {folder_ / "moved here/bin/pinyard", "mpirun",
                                                     "-n", "2", built("mpi_client"), "alloc_mem"});
  ASSERT_TRUE(ended_well(job));
  EXPECT_GT(counted(job, "pinyard rcache", "hits"), 0U) << job.err;
  EXPECT_GT(counted(job, "pinyard mpool", "allocations"), 0U) << job.err;
}

}  // namespace
}  // namespace pinyard::test
