// examples/kvstore, with its real server. KVSTORE_KILLS=N in the environment makes a longer run.
#include <liburing.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <optional>
#include <random>
#include <thread>

#include "base/sanitizers.hpp"
#include "client.hpp"
#include "support/child.hpp"
#include "support/files.hpp"
#include "support/restrictions.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

using kvstore::Key;
using kvstore::Page;
using kvstore::page_size;

// A client with room for 64 pages. Each word of a page depends on its key, version and place.
class User {
 public:
  static constexpr std::size_t room = 64;
  static constexpr std::size_t words = page_size / sizeof(Key);

  explicit User(const std::string& store, unsigned seed = 0)
      : random_{seed}, client{store, memory_} {}

  void put(Key first, std::size_t count, Key version = 0) {
    const std::vector<Page> pages = scattered(first, count);
    for (const Page& page : pages) fill(at(page), page.key, version);
    client.put(pages);
  }

  // The version of each page that came. Throws unless every byte is of that key and version.
  std::vector<Key> get(Key first, std::size_t count) {
    const std::vector<Page> pages = scattered(first, count);
    for (const Page& page : pages) std::memset(at(page), 0xee, page_size);
    std::vector<Key> versions(client.get(pages));
    for (std::size_t i = 0; i < versions.size(); ++i) {
      fill(expected_.data(), pages[i].key, versions[i] = *at(pages[i]));
      if (std::memcmp(expected_.data(), at(pages[i]), page_size) != 0) {
        throw std::logic_error{"wrong bytes for key " + std::to_string(pages[i].key)};
      }
    }
    return versions;
  }

  void act_at_random() {
    const Key first = random_() % 40 * room;
    const std::size_t count = 1 + random_() % room;
    if (random_() % 3 == 0) return put(first, count, random_());
    get(first, count);
  }

 private:
  static void fill(Key* page, Key key, Key version) {
    page[0] = version;
    std::iota(page + 1, page + words, (key << 32U ^ version) * 0x9e3779b97f4a7c15);
  }

  Key* at(const Page& page) { return &memory_[page.offset / sizeof(Key)]; }

  std::vector<Page> scattered(Key first, std::size_t count) {
    const std::size_t start = random_();
    std::vector<Page> pages(count);
    for (std::size_t i = 0; i < count; ++i)
      pages[i] = {first + i, (start + i * 37) % room * page_size};
    return pages;
  }

  std::vector<Key> memory_ = std::vector<Key>(room * words);
  std::vector<Key> expected_ = std::vector<Key>(words);
  std::minstd_rand random_;

 public:
  kvstore::Client client;
};

template <class Call>
Errc failure_of(Call call) {
  try {
    call();
  } catch (const BadResultAccess& failure) {
    return failure.error().code();
  }
  return {};
}

class KvStore : public testing::Test {
 protected:
  static constexpr std::size_t in_memory = 512, in_file = 1536;  // pages

  void SetUp() override {
    io_uring ring{};
    if (io_uring_queue_init(2, &ring, 0) != 0) GTEST_SKIP() << "io_uring is denied here";
    const int sparse = io_uring_register_buffers_sparse(&ring, 1);
    io_uring_queue_exit(&ring);
    if (sparse != 0) GTEST_SKIP() << "sparse tables of buffers need Linux 5.19";
  }

  void start_server(
      const char* memory = "8", const char* file = "24",
      const std::function<void()>& prepare = [] {}) {
    const std::string output = folder_.path() + "/output";
    std::filesystem::remove(output);
    server_.emplace([&](Link&) {
      ASSERT_NE(std::freopen(output.c_str(), "w", stdout), nullptr);
      prepare();
      ::execl(SERVER, SERVER, name_.c_str(), memory, file, folder_.path().c_str(), nullptr);
    });
    ASSERT_TRUE(eventually([&] { return std::ifstream{output}.peek() == 'r'; }));
  }

  std::size_t in_server(const char* folder) const {
    const auto path = std::filesystem::path{"/proc"} / std::to_string(server_->pid()) / folder;
    return std::distance(std::filesystem::directory_iterator{path}, {});
  }

  // It runs until it is killed, and counts its requests.
  Child start_worker(unsigned seed, std::atomic<unsigned>& requests) const {
    return Child{[&](Link&) {
      for (User user{name_, seed};; ++requests) user.act_at_random();
    }};
  }

  static std::atomic<unsigned>& shared_counter() {
    return *new (::mmap(nullptr, 4, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
        std::atomic<unsigned>{0};
  }

  static void expect_killed(Child& worker) {
    ::kill(worker.pid(), SIGKILL);
    const int status = worker.wait();
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << "it had failed: " << status;
  }

  // More pages than the memory holds are put, and all of them come back.
  static void expect_to_spill_and_load(User& user, Key first) {
    constexpr std::size_t count = in_memory * 3 / 2;
    for (Key key = 0; key < count; key += User::room) user.put(first + key, User::room, 7);
    for (Key key = count; key != 0; key -= User::room) {
      EXPECT_EQ(user.get(first + key - User::room, User::room), std::vector<Key>(User::room, 7))
          << key;
    }
  }

  const std::string name_ = "kvstore-test-" + std::to_string(std::random_device{}());
  TempFolder folder_;
  std::optional<Child> server_;
};

TEST_F(KvStore, TheDemoGetsEveryPageBack) {
  start_server("16", "64");
  const Finished demo = run_program({DEMO, name_});
  EXPECT_EQ(demo.out, "4096 of 4096 pages came back, 0 wrong\n") << demo.err;
}

TEST_F(KvStore, GetStopsAtTheFirstPageThatIsMissing) {
  start_server();
  User user{name_};
  EXPECT_EQ(user.get(0, 10).size(), 0U);
  user.put(0, 4);
  user.put(5, 4);
  EXPECT_EQ(user.get(0, 10).size(), 4U);
  EXPECT_EQ(user.get(0, 0).size(), 0U);
}

TEST_F(KvStore, ALaterPutWinsOverMemoryAndFile) {
  start_server();
  User user{name_};
  for (Key version = 1; version <= 3; ++version) {
    user.put(0, 8, 100);
    user.put(0, 8, version);
    for (Key key = 0; key < in_memory; key += User::room) user.put(1000 + key, User::room);
    EXPECT_EQ(user.get(0, 8), std::vector<Key>(8, version));
  }
}

TEST_F(KvStore, AFullFileForgetsTheOldestPages) {
  start_server();
  User user{name_};
  for (Key key = 0; key < in_memory + in_file + 2 * User::room; key += User::room)
    user.put(key, User::room);
  EXPECT_EQ(user.get(0, User::room).size(), 0U);
  EXPECT_EQ(user.get(in_file, User::room).size(), User::room);
}

TEST_F(KvStore, SpillsWithinAnOrdinaryLimitOnLockedMemory) {
  start_server("8", "24", [] {
    const rlimit limit{2 << 20, 2 << 20};
    ASSERT_EQ(::setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    ::prctl(PR_CAPBSET_DROP, CAP_IPC_LOCK);  // which frees root from the limit
  });
  User user{name_};
  expect_to_spill_and_load(user, 0);
}

TEST_F(KvStore, PutsWorkWithoutCma) {
  start_server("8", "24", [] {
    deny_syscalls({SYS_process_vm_readv, SYS_process_vm_writev}, EPERM);
  });
  User user{name_};
  expect_to_spill_and_load(user, 0);
}

TEST_F(KvStore, ABadRequestChangesNothing) {
  start_server("1", "1");
  User user{name_};
  user.put(0, 1, 5);
  const std::vector<Page> outside{{0, 0}, {1, User::room * page_size}};
  EXPECT_EQ(failure_of([&] { user.client.put(outside); }), Errc::invalid);
  EXPECT_EQ(failure_of([&] { user.client.put(std::vector<Page>(1025)); }), Errc::invalid);
  EXPECT_EQ(failure_of([&] { user.client.put(std::vector<Page>(1024)); }), Errc::exhausted);
  EXPECT_EQ(user.get(0, 2), std::vector<Key>{5});
  EXPECT_EQ(run_program({SERVER, name_, "0", "x"}).status, 2);
  EXPECT_EQ(run_program({SERVER, name_, "1", "1", folder_.path()}).status, 1);  // the name is busy
}

TEST_F(KvStore, ClientsLearnOfTheServersEndAndANewOneStarts) {
  start_server();
  User user{name_};
  user.put(0, 1);
  server_.reset();
  for (int call = 0; call < 2; ++call) EXPECT_EQ(failure_of([&] { user.get(0, 1); }), Errc::gone);
  EXPECT_EQ(failure_of([&] { User{name_}; }), Errc::gone);
  start_server();
  EXPECT_EQ(User{name_}.get(0, 1).size(), 0U);
}

TEST_F(KvStore, AClientLearnsOfAServerThatEndsWithItsHelloInHand) {
  Pool pool = must(Pool::join_or_create({.size = 8 << 20, .name = name_}));
  const std::jthread server{[hellos = must(pool.receiver(kvstore::hello_channel))]() mutable {
    EXPECT_OK(Receiver{std::move(hellos)}.receive(std::chrono::seconds{30}));
  }};
  EXPECT_EQ(failure_of([&] { User{name_}; }), Errc::gone);
}

// Each is stopped at a random point of a request. All of the memory then turns over
// under its loan, and it must still see no wrong byte when it goes on.
TEST_F(KvStore, StoppedClientsHoldUpNobody) {
  start_server();
  std::atomic<unsigned>& requests = shared_counter();
  Child worker = start_worker(1, requests);
  User user{name_};
  for (unsigned round = 0; round < 8; ++round) {
    const unsigned goal = requests + 20;
    ASSERT_TRUE(eventually([&] { return requests >= goal; }));
    ::kill(worker.pid(), SIGSTOP);
    expect_to_spill_and_load(user, 10'000 * (round + 1));
    ::kill(worker.pid(), SIGCONT);
  }
  expect_killed(worker);
}

TEST_F(KvStore, KilledClientsLeaveNothingBehind) {
  const char* chosen = std::getenv("KVSTORE_KILLS");
  const unsigned long kills = chosen != nullptr ? std::stoul(chosen) : 60;
  start_server();
  EXPECT_TRUE(in_child([&] {
    User user{name_};
    expect_to_spill_and_load(user, 10'000);
  }));
  const auto sessions = [&] {  // io_uring's workers and pinyard's threads have other names
    std::size_t count = 0;
    for (const auto& task :
         std::filesystem::directory_iterator{"/proc/" + std::to_string(server_->pid()) + "/task"}) {
      std::string name;
      std::ifstream{task.path() / "comm"} >> name;
      count += name == "kvstore-server" ? 1 : 0;
    }
    return count - (under_tsan ? 2 : 1);  // the main thread, and TSan's own
  };
  ASSERT_TRUE(eventually([&] { return sessions() == 0; }));
  const std::size_t descriptors = in_server("fd");

  std::atomic<unsigned>& requests = shared_counter();
  Child survivor = start_worker(0, requests);
  std::atomic<unsigned>& victims_requests = shared_counter();
  std::minstd_rand random{1};
  for (unsigned kill = 1; kill <= kills; ++kill) {
    const unsigned goal = victims_requests + kill % 4;  // so some die while they join
    Child victim = start_worker(kill, victims_requests);
    ASSERT_TRUE(eventually([&] { return victims_requests >= goal; }));
    std::this_thread::sleep_for(std::chrono::microseconds{random() % 8000});
    expect_killed(victim);
  }
  const unsigned goal = requests + 10;
  EXPECT_TRUE(eventually([&] { return requests >= goal; }));
  expect_killed(survivor);

  EXPECT_TRUE(eventually([&] { return sessions() == 0 && in_server("fd") <= descriptors; }))
      << sessions() << " sessions, " << in_server("fd") << " descriptors";
  Pool messages = must(Pool::find(name_));
  ASSERT_OK(messages.reclaim());
  EXPECT_EQ(messages.stats().used, 0U);
  EXPECT_OK(messages.check());
  User user{name_};
  expect_to_spill_and_load(user, 20'000);
  // Only if no page of the memory was lost does a request for all of it find room.
  user.client.put(std::vector<Page>(in_memory));
}

}  // namespace
}  // namespace pinyard::test
