// Each system call and each allocation fails in turn, on every path that creates something.
#include <poll.h>
#include <unistd.h>

#include <pinyard/pinyard.h>
#include <pinyard/pinyard.hpp>
#include <pinyard/registrars/mlock.hpp>

#include "base/arithmetic.hpp"
#include "c/handles.hpp"
#include "faults/sweep.hpp"
#include "faults/system_calls.hpp"
#include "os/mapping.hpp"
#include "support/child.hpp"
#include "support/pattern.hpp"
#include "watch/snapshot.hpp"

// One call that the fault may strike.
#define EXPOSED(...) exposed([&] { return __VA_ARGS__; })
#define EXPOSED_C(...) exposed([&] { return result_of(__VA_ARGS__); })

namespace pinyard::test {
namespace {

using Path = const std::string&;
constexpr std::chrono::seconds patience{60};
constexpr Access read_and_write = Access::remote_read | Access::remote_write;

void require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error{otherwise};
}

Result<void> result_of(pinyard_status status) {
  if (status == PINYARD_OK) return {};
  return Error::literal(static_cast<Errc>(status), pinyard_last_error());
}

os::Mapping fresh_pages(std::size_t size) { return os::Mapping::create({.size = size}).value(); }

// ---- Register

template <Watch watch>
void watched_cache(Path) {
  SnapshotCache cache = EXPOSED(make_cache(SnapshotRegistrar{}, {.name = "a", .watch = watch}));
  const os::Mapping page = fresh_pages(4096);
  for (int round = 0; round < 2; ++round) {
    const std::uint64_t word = stamp(page.data());
    for (int again = 0; again < 2; ++again) {
      const auto held = EXPOSED(cache.acquire({page.data(), 4096}, Access::all));
      require(held.key() == word, "a registration is stale");
    }
    ::madvise(page.data(), 4096, MADV_DONTNEED);
  }
  refuse_allocations();
}

void locked_pool(Path) {
  Pool pool = Pool::create({.size = 4 * MiB, .shared = true}).value();
  const Block block = pool.allocate(8 * KiB).value();
  // Patching libc takes many calls, which watched_cache() fails already.
  auto cache = EXPOSED(make_cache(MlockRegistrar{}, {.watch = Watch::strict}));
  const auto held = EXPOSED(cache.acquire(block.buffer(), Access::none));
  require(held.key().size >= 8 * KiB && cache.stats().entries == 1, "the block is not locked");
  refuse_allocations();
}

// ---- Allocate

void use_pool(Pool& pool) {
  for (const std::size_t size : {std::size_t{64}, 1 * MiB + 1}) {
    const Block block = EXPOSED(pool.allocate(size));
    fill_pattern(block.buffer().writable_bytes().last(64), size);
    require(pool.stats().used == size, "the pool miscounts");
  }
  pool.check().value();
}

void private_pool(Path) {
  Pool pool = EXPOSED(Pool::create({.size = 4 * MiB, .page_size = os::page_size()}));
  use_pool(pool);
  refuse_allocations();
}

void pool_over_a_range(Path) {
  const os::Mapping range = fresh_pages(2 * MiB);
  Pool pool = EXPOSED(Pool::over({range.data(), range.size()}));
  use_pool(pool);
  refuse_allocations();
}

void pool_from_hints(Path) {
  Pool pool = EXPOSED(Pool::from_hints("size=4M, shared, heap=range, elastic"));
  use_pool(pool);
  refuse_allocations();
}

void pool_in_a_file(Path path) {
  Pool first = EXPOSED(Pool::create({.size = 2 * MiB, .path = path}));
  Pool second = EXPOSED(Pool::open(path));
  require(first.stats().members == 2, "a member is missing, or left over");
  use_pool(second);
  ::unlink(path.c_str());
  refuse_allocations();
}

void attached_pool(Path) {
  Pool author = EXPOSED(Pool::create({.size = 4 * MiB, .shared = true}));
  const Wire descriptor = EXPOSED(Result<Wire>{author.descriptor()});
  Pool member = EXPOSED(Pool::attach(descriptor));
  require(author.stats().members == 2, "a member is missing, or left over");
  use_pool(member);
  refuse_allocations();
}

void pool_attached_by_socket(Path) {
  Pool author = Pool::create({.size = 2 * MiB, .shared = true}).value();
  const std::vector descriptor(author.descriptor().begin(), author.descriptor().end());
  const Pool heir = Pool::attach(descriptor).value();
  author.reset();
  const Pool member = EXPOSED(Pool::attach(descriptor));
  require(heir.stats().members == 2, "a member is missing, or left over");
  refuse_allocations();
}

void polled_channel(Path) {
  Pool pool = Pool::create({.size = 4 * MiB, .shared = true}).value();
  Receiver receiver = EXPOSED(pool.receiver("channel", {.senders = 1}));
  Sender sender = EXPOSED(pool.sender("channel"));
  pollfd news{.fd = EXPOSED(receiver.file_descriptor()), .events = POLLIN};
  Block sent = pool.allocate(100).value();
  EXPOSED(sender.send(sent, patience));
  require(::poll(&news, 1, -1) == 1 && news.revents == POLLIN, "the descriptor shows nothing");
  require(EXPOSED(receiver.receive(patience)).buffer().size() == 100, "another block came");
  sender.reset();
  require(receiver.receive(patience).error().code() == Errc::gone, "a sender is left over");

  Receiver inbox = EXPOSED(pool.inbox());
  sender = EXPOSED(pool.sender(inbox.name()));
  std::array parts{pool.allocate(100).value(), pool.allocate(200).value()};
  EXPOSED(sender.send(parts, patience));
  require(EXPOSED(inbox.receive_parts(patience)).size() == 2, "a part is missing");
  refuse_allocations();
}

// ---- Share. The endpoint connects to itself, so the fault may strike either side.

void endpoint_with_a_path(Path path) {
  Endpoint endpoint = EXPOSED(Endpoint::create({.path = path}));
  endpoint.connect(endpoint.address()).value();
  refuse_allocations();
}

void borrow_by(std::string_view mechanism) {
  Pool pool = Pool::create({.size = 2 * MiB, .shared = true}).value();
  const Block block = pool.allocate(256).value();
  fill_pattern(block.buffer().writable_bytes(), 1);
  Endpoint endpoint = Endpoint::create({.mechanisms = mechanism}).value();
  Export loan = EXPOSED(endpoint.share(block.buffer(), read_and_write));
  Peer peer = EXPOSED(endpoint.connect(endpoint.address()));
  for (int again = 0; mechanism == "mapped" && again < 3; ++again) {
    const View view = EXPOSED(peer.map(loan.handle(), Access::remote_read));
    require(has_pattern(view.buffer().bytes(), 1), "a View has the wrong bytes");
  }
  std::array<std::byte, 256> bytes{};
  EXPOSED(peer.read(loan.handle(), 0, bytes));
  require(has_pattern(bytes, 1), "a read gave the wrong bytes");
  fill_pattern(bytes, 2);
  EXPOSED(peer.write(loan.handle(), 0, bytes));
  EXPOSED(loan.revoke(patience));
  require(has_pattern(block.buffer().bytes(), 2), "a write left the wrong bytes");
  refuse_allocations();
}

// ---- The process, and the C interface

void configuring(Path) {
  EXPOSED(configure("xpmem.log_align = 21, share.mechanisms = mapped,relay"));
  require(describe().find(R"("value":"mapped,relay")") != std::string::npos, "it is not in force");
}

void describing(Path) {
  char* json = nullptr;
  EXPOSED_C(pinyard_describe(&json));
  const bool whole = std::string_view{json}.ends_with(R"("warnings":[]})");
  std::free(json);
  require(whole, "the description is cut");
  pinyard_set_error(PINYARD_BUSY, "the thread keeps its last error", 0);
}

void handles_in_c(Path) {
  CPool pool;
  CBlock block;
  CSender sender;
  CReceiver receiver;
  CCache cache;
  CRegistration held;
  EXPOSED_C(pinyard_pool_from_hints("size=1M,shared", pool.out()));
  EXPOSED_C(pinyard_pool_allocate(pool, 100, 0, block.out()));
  EXPOSED_C(pinyard_pool_sender(pool, "channel", sender.out()));
  EXPOSED_C(pinyard_pool_receiver(pool, "channel", receiver.out()));
  EXPOSED_C(pinyard_sender_send(sender, block.out(), 0));
  EXPOSED_C(pinyard_receiver_receive(receiver, 0, block.out()));
  const pinyard_buffer buffer = pinyard_block_buffer(block);
  require(buffer.size == 100, "another block came");
  const pinyard_cache_options manual{.struct_size = sizeof manual, .watch = PINYARD_WATCH_MANUAL};
  EXPOSED_C(pinyard_cache_create_mlock(&manual, cache.out()));
  EXPOSED_C(pinyard_cache_acquire_buffer(cache, buffer, 0, nullptr, held.out(), nullptr));
  require(pinyard_registration_range(held).size >= 100, "the block is not locked");
  pinyard_set_error(PINYARD_BUSY, "the thread keeps its last error", 0);
  refuse_allocations();
}

struct NamedScenario {
  const char* name;
  Scenario run;
  Settings settings = Settings::read;
};

const NamedScenario scenarios[] = {
    {"Cache", watched_cache<Watch::automatic>},
    {"StrictCache", watched_cache<Watch::strict>},
    {"LockedPool", locked_pool},
    {"PrivatePool", private_pool},
    {"PoolOverARange", pool_over_a_range},
    {"PoolFromHints", pool_from_hints},
    {"PoolInAFile", pool_in_a_file},
    {"AttachedPool", attached_pool},
    {"PoolAttachedBySocket", pool_attached_by_socket},
    {"Channel", polled_channel},
    {"Endpoint", endpoint_with_a_path},
    {"Mapped", [](Path) { borrow_by("mapped"); }},
    {"Cma", [](Path) { borrow_by("cma"); }},
    {"Relay", [](Path) { borrow_by("relay"); }},
    {"Configure", configuring, Settings::unread},
    {"Describe", describing},
    {"HandlesInC", handles_in_c},
};

class Creating : public testing::TestWithParam<NamedScenario> {};
INSTANTIATE_TEST_SUITE_P(Faults, Creating, testing::ValuesIn(scenarios),
                         [](const auto& each) { return each.param.name; });

TEST_P(Creating, SurvivesEachSystemCallFailing) {
  if (!in_child([] { ::_exit(supervise_system_calls() ? 0 : 1); })) {
    GTEST_SKIP() << "seccomp cannot pass system calls to a supervisor here";
  }
  EXPECT_TRUE(survives_each(Failing::system_call, GetParam().run, GetParam().settings));
}

TEST_P(Creating, SurvivesEachAllocationFailing) {
  EXPECT_TRUE(survives_each(Failing::allocation, GetParam().run, GetParam().settings));
}

TEST_P(Creating, SurvivesMemoryRunningOutAtEachAllocation) {
  const Failing kind = Failing::allocations_from_then_on;
  EXPECT_TRUE(survives_each(kind, GetParam().run, GetParam().settings));
  EXPECT_TRUE(survives_each(kind, GetParam().run, Settings::unread, 4));
}

}  // namespace
}  // namespace pinyard::test
