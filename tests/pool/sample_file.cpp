#include "pool/sample_file.hpp"

#include <csignal>

#include "pool/fixtures.hpp"
#include "pool/inspect.hpp"
#include "pool/member/pool_lock.hpp"
#include "support/pattern.hpp"

namespace pinyard::test {
namespace {

constexpr std::array<std::size_t, 4> sample_sizes = {sizeof(Ticket), 1000, 5000, 9000};

}  // namespace

void write_sample_pool(const std::string& path, void (*add)(Pool&)) {
  Child{[&](Link&) {
    // With its headroom it has 256 KiB, as the stored files have.
    Pool pool = must(Pool::create({.size = 168 * KiB, .path = path, .heap = Heap::slab}));
    Sender sender = must(pool.sender("sample"));
    const Block cloned = stamped(pool, 77, 300);
    const Ticket ticket = must(must(cloned.clone()).give());
    for (const std::size_t size : sample_sizes) {
      Block block = must(pool.allocate(size, size == 9000 ? 8192 : 0));
      fill_pattern(block.buffer().writable_bytes().last(std::min(size, 32UL)), size);
      if (size == sizeof ticket) must(copy(block.buffer(), {&ticket, size}));
      must(sender.send(block, no_wait));
    }
    if (add != nullptr) add(pool);
    const Block held = must(pool.allocate(60));
    pool::PoolLock lock{core_of(pool).membership()};
    must(lock.acquire());
    ::raise(SIGKILL);
  }}.wait();
}

void expect_sample_pool(const std::string& path) {
  EXPECT_OK(pool::check_file(path));
  Pool pool = must(Pool::open(path));
  EXPECT_EQ(pool.stats().members, 1U);
  EXPECT_EQ(must(pool.reclaim()), 60U);
  Receiver receiver = must(pool.receiver("sample", {.senders = 1}));
  Ticket ticket{};
  must(copy({&ticket, sizeof ticket}, must(receiver.receive(no_wait)).buffer()));
  EXPECT_EQ(stamp_of(must(pool.take(ticket))), 77U);
  for (const std::size_t size : std::span{sample_sizes}.subspan(1)) {
    const Block block = must(receiver.receive(no_wait));
    ASSERT_EQ(block.buffer().size(), size);
    EXPECT_TRUE(has_pattern(block.buffer().bytes().last(32), size));
  }
  EXPECT_FAILS(receiver.receive(no_wait), Errc::gone);
  EXPECT_TRUE(is_whole(pool));
}

}  // namespace pinyard::test
