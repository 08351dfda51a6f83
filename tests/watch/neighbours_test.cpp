// Other libraries in the process: caches that patch libc too, allocators, and pinyard loaded late.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "watch/fixture.hpp"
#include "watch/neighbour.hpp"

namespace pinyard::test {
namespace {

using watch::Level;

class Neighbours : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_HOOKS(); }
};

// In each order, with userfaultfd and with the hooks alone.
void expect_every_coexistence(const char* module) {
  if (*module == '\0') GTEST_SKIP() << "that library was not found at build time";
  for (const Mode mode : {Mode::automatic, Mode::hooks_alone}) {
    for (const Order order : {Order::pinyard_first, Order::neighbour_first}) {
      EXPECT_TRUE(in_child([&] { expect_coexistence(module, order, enter(mode)); }))
          << mode << (order == Order::pinyard_first ? ", pinyard first" : ", pinyard last");
    }
  }
}

TEST_F(Neighbours, TheSystemsUcx) { expect_every_coexistence(UCX_MODULE); }
TEST_F(Neighbours, TheUcxOfThePrefix) { expect_every_coexistence(UCX_PREFIX_MODULE); }
TEST_F(Neighbours, OpenMpi) { expect_every_coexistence(OPEN_MPI_MODULE); }

// Takes munmap over, and makes the system call with an instruction of its own.
class RudeInterposer {
 public:
  RudeInterposer() {
    std::memcpy(static_cast<void*>(&saved_), entry_, sizeof saved_);
    write_code({.target = reinterpret_cast<std::uintptr_t>(&replacement)});
  }
  ~RudeInterposer() { write_code(saved_); }

  static inline std::atomic<int> calls{0};

 private:
  struct [[gnu::packed]] Code {
#if defined(__x86_64__)
    std::uint16_t load_rax = 0xb848;
    std::uintptr_t target;
    std::uint16_t jump_to_rax = 0xe0ff;
#else
    std::uint32_t load_x16 = 0x58000050;
    std::uint32_t branch_to_x16 = 0xd61f0200;
    std::uintptr_t target;
#endif
  };

  static int replacement(void* address, long size) {
    ++calls;
    return static_cast<int>(call(Via::instruction, SYS_munmap, address, size));
  }

  void write_code(const Code& code) const {
    const Range text = Range::of(entry_, sizeof code).rounded_out(pages(1));
    mprotect(text.pointer(), text.size(), read_write | PROT_EXEC);
    std::memcpy(entry_, &code, sizeof code);
    __builtin___clear_cache(static_cast<char*>(entry_), static_cast<char*>(entry_) + sizeof code);
    mprotect(text.pointer(), text.size(), PROT_READ | PROT_EXEC);
  }

  void* entry_ = dlsym(RTLD_NEXT, "munmap");
  Code saved_{};
};

// Replaces a page behind the hooks' back, and says whether the cache served the old one.
bool serves_stale_after_munmap(SnapshotCache& cache, Bytes page) {
  const int calls = RudeInterposer::calls;
  unmap(Via::libc, page);
  EXPECT_GT(RudeInterposer::calls, calls);
  refill(page);
  const std::uint64_t word = stamp(page.data());
  return must(cache.acquire(page, Access::local_write)).key() != word;
}

void expect_interposer_to_be_noticed(Mode mode, Order order, Level with_it, Level without_it) {
  auto cache = snapshot_cache(enter(mode));
  const Plot plot{pages(1)};
  if (order == Order::pinyard_first) {
    ASSERT_TRUE(caches_afresh(cache, plot.bytes().data()));
  }
  {
    const RudeInterposer interposer;
    EXPECT_FALSE(serves_stale_after_munmap(cache, plot.bytes()));
    EXPECT_FALSE(serves_stale_after_munmap(cache, plot.bytes()));
    EXPECT_EQ(level(), with_it);
    EXPECT_FAILS(must(watch::start_watcher()).hooks, Errc::unsupported, "munmap");
  }
  EXPECT_TRUE(follows_an_unmap(cache));
  EXPECT_EQ(level(), without_it);
}

TEST_F(Neighbours, AnInterposerThatBypassesTheHooksIsNoticed) {
  SKIP_WITHOUT_USERFAULTFD();
  for (const Order order : {Order::pinyard_first, Order::neighbour_first}) {
    EXPECT_TRUE(in_child([&] {
      expect_interposer_to_be_noticed(Mode::automatic, order, Level::strict, Level::full);
    }));
    EXPECT_TRUE(in_child([&] {
      expect_interposer_to_be_noticed(Mode::hooks_alone, order, Level::uncached, Level::hooks_only);
    }));
  }
}

void expect_safety_under(const char* allocator, const char* variable, const char* value) {
  if (*allocator == '\0') GTEST_SKIP() << "that allocator was not found at build time";
  SKIP_WITHOUT_IO_URING();
  const auto preload = [&] {
    setenv("LD_PRELOAD", allocator, 1);
    setenv(variable, value, 1);
  };
  const Finished watched = run_program({ALLOCATOR_USER}, preload);
  EXPECT_EQ(watched.status, 0) << watched.err;
  EXPECT_EQ(watched.out, "0");
  const Finished blind = run_program({ALLOCATOR_USER, "--watching-off"}, preload);
  EXPECT_GT(std::stoi(blind.out), 0) << "the allocator gave no pages back";
}

TEST_F(Neighbours, JemallocPreloaded) {
  expect_safety_under(JEMALLOC, "MALLOC_CONF", "dirty_decay_ms:0,muzzy_decay_ms:0");
}

TEST_F(Neighbours, MimallocPreloaded) {
  expect_safety_under(MIMALLOC, "MIMALLOC_DECOMMIT_DELAY", "0");
}

bool load_pinyard_late() {
  void* module = dlopen(LATE_MODULE, RTLD_NOW);
  if (module == nullptr) throw std::runtime_error(dlerror());
  const bool worked = *static_cast<bool*>(dlsym(module, "followed_an_unmap"));
  return dlclose(module) == 0 && worked;
}

TEST_F(Neighbours, LoadedLateAndClosedWhileThreadsRun) {
  const std::jthread mapper{[](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield())
      unmap(Via::libc, map(Via::libc, pages(1)));
  }};
  EXPECT_TRUE(load_pinyard_late());
  EXPECT_TRUE(load_pinyard_late());
}

TEST_F(Neighbours, ASecondCopyOfPinyardFallsBack) {
  SKIP_WITHOUT_USERFAULTFD();
  ASSERT_TRUE(load_pinyard_late());
  auto cache = snapshot_cache();
  EXPECT_TRUE(follows_an_unmap(cache));
  EXPECT_EQ(level(), Level::strict);
}

}  // namespace
}  // namespace pinyard::test
