// Backings that need the guest's two nodes, huge pages, PCI device and right to mount.

#include <linux/mempolicy.h>
#include <sys/mount.h>
#include <sys/syscall.h>

#include <cstdio>
#include <filesystem>

#include <pinyard/pool.hpp>

#include "base/arithmetic.hpp"
#include "base/format.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/pattern.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

void expect_on_node(const Block& block, int wanted) {
  const std::span<std::byte> bytes = block.buffer().writable_bytes();
  fill_pattern(bytes, 1);
  for (std::size_t at = 0; at < bytes.size(); at += 64 * KiB) {
    int node = -1;
    ::syscall(SYS_get_mempolicy, &node, nullptr, 0, &bytes[at], MPOL_F_NODE | MPOL_F_ADDR);
    ASSERT_EQ(node, wanted) << "at offset " << at;
  }
}

// A field of the mapping around an address, in bytes.
std::size_t smaps_bytes(std::uintptr_t address, std::string_view field) {
  std::istringstream lines{contents_of("/proc/self/smaps")};
  bool inside = false;
  for (std::string line; std::getline(lines, line);) {
    std::uintptr_t begin = 0, end = 0;
    if (std::sscanf(line.c_str(), "%lx-%lx ", &begin, &end) == 2)
      inside = begin <= address && address < end;
    if (inside && line.starts_with(field)) return std::stoul(line.substr(field.size() + 1)) * KiB;
  }
  throw std::runtime_error{"no such mapping or field"};
}

void run_on_cpu(int cpu) {
  cpu_set_t cpus{};
  CPU_SET(cpu, &cpus);
  ASSERT_EQ(::sched_setaffinity(0, sizeof cpus, &cpus), 0);
}

class Mounted {
 public:
  Mounted(const char* type, const char* options) {
    EXPECT_EQ(::mount("none", folder.path().c_str(), type, 0, options), 0);
  }
  ~Mounted() { ::umount2(folder.path().c_str(), MNT_DETACH); }
  TempFolder folder;
};

TEST(GuestBacking, PagesLieOnTheNodeAskedFor) {
  run_on_cpu(0);  // of node 0, where the kernel would put them by itself
  for (const char* hints : {"", "shared", "path=/dev/shm/on-node", "page_size=2M",
                            "shared,page_size=2M", "path=/dev/hugepages/on-node"}) {
    SCOPED_TRACE(hints);
    Pool pool = must(Pool::from_hints(concat("size=8M,node=1,", hints)));
    expect_on_node(must(pool.allocate(6 * MiB)), 1);
  }
  ::unlink("/dev/shm/on-node");
  ::unlink("/dev/hugepages/on-node");
}

TEST(GuestBacking, TheNodeBindsEveryMember) {
  Pool pool = must(Pool::create({.size = 8 * MiB, .shared = true, .node = 1}));
  const std::vector<std::byte> descriptor{pool.descriptor().begin(), pool.descriptor().end()};
  EXPECT_TRUE(in_child([&] {
    run_on_cpu(0);
    expect_on_node(must(must(Pool::attach(descriptor)).allocate(6 * MiB)), 1);
  }));
}

TEST(GuestBacking, HugePagesAreHuge) {
  for (const char* hints : {"page_size=2M", "shared,page_size=2M", "path=/dev/hugepages/huge"}) {
    Pool pool = must(Pool::from_hints(concat("size=6M,", hints)));
    const Block block = must(pool.allocate(5 * MiB));
    fill_pattern(block.buffer().writable_bytes(), 2);
    EXPECT_EQ(smaps_bytes(block.buffer().address(), "KernelPageSize"), 2 * MiB) << hints;
  }
  EXPECT_OK(must(Pool::open("/dev/hugepages/huge")).check());
  ::unlink("/dev/hugepages/huge");
}

TEST(GuestBacking, GigabytePagesAreHugeOrRefusedWithFigures) {
  if (contents_of("/proc/cmdline").find("hugepagesz=1G") == std::string::npos) {
    GTEST_SKIP() << "the guest was started without GUEST_GIGANTIC";
  }
  const std::string count = "/sys/kernel/mm/hugepages/hugepages-1048576kB/free_hugepages";
  ASSERT_EQ(contents_of(count), "1\n");
  EXPECT_FAILS(Pool::from_hints("size=2G,page_size=1G"), Errc::exhausted,
               "needs 2 GiB in pages of 1 GiB and the machine has 1 GiB free");
  Pool pool = must(Pool::from_hints("size=1G,page_size=1G"));
  const Block block = must(pool.allocate(MiB));
  fill_pattern(block.buffer().writable_bytes(), 3);
  EXPECT_EQ(smaps_bytes(block.buffer().address(), "KernelPageSize"), GiB);
}

// The machine has 64 MiB of them, which is all that mmap() checks; the node has 32.
TEST(GuestBacking, TooFewHugePagesOnTheNodeIsAnErrorAtCreation) {
  for (const char* hints : {"page_size=2M", "shared,page_size=2M", "path=/dev/hugepages/short"}) {
    EXPECT_FAILS(Pool::from_hints(concat("size=40M,node=1,", hints)), Errc::exhausted,
                 "node 1 has 32 MiB free");
    EXPECT_FAILS(Pool::from_hints(concat("size=80M,", hints)), Errc::exhausted, "has 64 MiB free");
  }
  EXPECT_TRUE(std::filesystem::is_empty("/dev/hugepages"));
  EXPECT_FAILS(Pool::from_hints("size=40M,node=1,page_size=2M"), Errc::exhausted, "needs 40 MiB");
}

TEST(GuestBacking, ASmallTmpfsIsAnErrorAtCreation) {
  const Mounted small{"tmpfs", "size=16M"};
  const std::string path = small.folder / "pool";
  const auto refused = Pool::create({.size = 32 * MiB, .path = path});
  EXPECT_FAILS(refused, Errc::exhausted, "the pool needs ");
  EXPECT_FAILS(refused, Errc::exhausted, "has 16 MiB free");
  EXPECT_TRUE(std::filesystem::is_empty(small.folder.path()));
}

TEST(GuestBacking, APoolKeepsItsPagesWhenItsTmpfsFillsUp) {
  const Mounted small{"tmpfs", "size=32M"};
  const std::string path = small.folder / "pool";
  Pool pool = must(Pool::create({.size = 8 * MiB, .path = path}));
  fill_pattern(must(pool.allocate(7 * MiB)).buffer().writable_bytes(), 4);
  EXPECT_OK(pool.trim());
  EXPECT_ANY_THROW(write_file(small.folder / "filler", std::string(32 * MiB, 'x')));

  const Block block = must(pool.allocate(7 * MiB));
  fill_pattern(block.buffer().writable_bytes(), 5);
  EXPECT_TRUE(has_pattern(block.buffer().bytes(), 5));
}

TEST(GuestBacking, APoolOnAPciWindowHandsOutItsBytes) {
  for (const std::string name : {"resource2", "resource2_wc"}) {
    Pool pool =
        must(Pool::from_hints("memory=mmio,path=/sys/bus/pci/devices/0000:00:10.0/" + name));
    EXPECT_EQ(pool.extent().size(), 16 * MiB);
    EXPECT_OK(pool.allocate(16 * MiB));  // no bookkeeping inside, and it frees

    const Block padding = must(pool.allocate(name.size() * 4096));
    Block block = must(pool.allocate(100));
    const Block neighbour = must(pool.allocate(100));
    const std::string text = "written-through-" + name;
    ASSERT_OK(copy(must(block.buffer().slice(3, text.size())), text));
    ASSERT_OK(block.resize(MiB));
    EXPECT_EQ(block.buffer().memory(), Memory::mmio);

    std::string back(text.size(), '?');
    ASSERT_OK(copy(back, must(block.buffer().slice(3, text.size()))));
    EXPECT_EQ(back, text);
    std::printf("window %lu %s\n", block.buffer().address() + 3 - pool.extent().address(),
                text.c_str());
  }
}

}  // namespace
}  // namespace pinyard::test
