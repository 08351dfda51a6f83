#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <sstream>

#include "base/sanitizers.hpp"
#include "host/workload.hpp"
#include "os/table_memory.hpp"

namespace pinyard::test {
namespace {

struct MappedArea {
  Range range;
  std::string heading;
  bool dumped = true;
};

std::vector<MappedArea> mapped_areas() {
  std::vector<MappedArea> areas;
  std::istringstream lines{contents_of("/proc/self/smaps")};
  for (std::string line; std::getline(lines, line);) {
    Range range;
    if (line.starts_with("VmFlags:")) {
      areas.back().dumped = line.find(" dd") == std::string::npos;
    } else if (std::sscanf(line.c_str(), "%lx-%lx", &range.begin, &range.end) == 2) {  // NOLINT
      areas.push_back({range, line});
    }
  }
  return areas;
}

bool is_dumped(std::uintptr_t address) {
  return std::ranges::any_of(mapped_areas(), [&](const MappedArea& area) {
    return area.range.contains(address) && area.dumped;
  });
}

void expect_ours_dumped(bool dumped) {
  const TempFolder folder;
  const Workload workload{folder / "pool"};
  int shared = 0;
  for (const MappedArea& area : mapped_areas()) {
    if (area.heading.find("memfd:pinyard") == std::string::npos) continue;
    EXPECT_EQ(area.dumped, dumped) << area.heading;
    ++shared;
  }
  EXPECT_GE(shared, 6);  // the pool, the export table and the lease table, on both sides
  EXPECT_EQ(is_dumped(workload.in_file.extent().address()), dumped);
  if (under_asan) return;  // tables stay on the heap, for the leak checker
  os::TableMemory table;
  EXPECT_EQ(is_dumped(Range::of(table.allocate(MiB), 0).begin), dumped);
}

TEST(CoreDump, LeavesOutSharedMemoryAndLargeTables) { expect_ours_dumped(false); }

TEST(CoreDump, HasThemIfTheSettingSaysSo) {
  EXPECT_TRUE(in_child([] {
    ASSERT_OK(configure("core_dump.full=on"));
    expect_ours_dumped(true);
  }));
}

TEST(CoreDump, HasTheBlocksOfAPrivatePool) {
  const Pool pool = must(Pool::create({.size = MiB}));
  EXPECT_TRUE(is_dumped(pool.extent().address()));
}

TEST(CoreDump, OfAMemberIsSmallAndLeavesThePoolSparse) {
  rlimit limit{};
  ::getrlimit(RLIMIT_CORE, &limit);
  const std::string pattern = contents_of("/proc/sys/kernel/core_pattern");
  if (under_sanitizer || limit.rlim_max < GiB ||
      pattern.find_first_of("|/@") != std::string::npos) {
    GTEST_SKIP() << "no core file would be written to the working directory";
  }
  const TempFolder folder;
  const Pool pool = must(Pool::create({.size = 256 * MiB, .shared = true}));
  Child member{[&, descriptor = pool.descriptor()](Link&) {
    const Pool joined = must(Pool::attach(descriptor));
    limit.rlim_cur = GiB;
    ::setrlimit(RLIMIT_CORE, &limit);
    std::filesystem::current_path(folder.path());
    std::abort();
  }};
  ASSERT_TRUE(WCOREDUMP(member.wait()));
  EXPECT_LT(std::filesystem::directory_iterator(folder.path())->file_size(), 128 * MiB);

  const Range extent = Range::of(pool.extent());
  std::vector<unsigned char> resident(extent.size() / os::page_size());
  ASSERT_EQ(::mincore(extent.pointer(), extent.size(), resident.data()), 0);
  EXPECT_EQ(std::ranges::count_if(resident, [](int page) { return page % 2 != 0; }), 0);
}

}  // namespace
}  // namespace pinyard::test
