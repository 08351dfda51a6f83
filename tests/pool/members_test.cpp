// Joining, leaving and dying.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include <pinyard/process.hpp>

#include "os/socket.hpp"
#include "pool/fixtures.hpp"
#include "pool/inspect.hpp"
#include "pool/member/descriptor.hpp"
#include "pool/member/listener.hpp"
#include "pool/member/pool_lock.hpp"
#include "support/files.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

// Makes a pool that nobody can reach through /proc but root, and hands over its descriptor.
Child start_creator(std::vector<std::byte>& descriptor) {
  Child creator{[](Link& link) {
    ::prctl(PR_SET_DUMPABLE, 0);
    Pool pool = shared_pool();
    Sender sender = must(pool.sender("hello"));
    send_stamped(pool, sender, 42);
    link.send(pool.descriptor());
    link.await();
  }};
  descriptor = creator.link().receive();
  return creator;
}

void expect_hello(Wire descriptor) {
  Pool pool = must(Pool::attach(descriptor));
  EXPECT_EQ(stamp_of(must(must(pool.receiver("hello")).receive(no_wait))), 42U);
}

// A member that has done this, and waits to be killed.
template <class Deed>
Child start_member(const Pool& pool, Deed deed) {
  Child member{[&](Link& link) {
    Pool own = attach_to(pool);
    [[maybe_unused]] const auto kept = deed(own, link);
    link.signal();
    link.await();
  }};
  return member;
}

TEST(Attach, RefusesCutGarbledAndForeignDescriptors) {
  const Pool pool = shared_pool();
  const Wire whole = pool.descriptor();
  for (std::size_t index = 0; index < whole.size(); ++index) {
    EXPECT_FALSE(Pool::attach(whole.first(index)));
    std::vector<std::byte> garbled(whole.begin(), whole.end());
    garbled[index] ^= std::byte{4};
    EXPECT_FALSE(Pool::attach(garbled));
  }
  EXPECT_FAILS(Pool::attach(whole.first(whole.size() - 1)), Errc::corrupt, "pool descriptor");
  EXPECT_FAILS(Pool::attach(std::vector<std::byte>(100)), Errc::invalid, "pool descriptor");
  EXPECT_FAILS(Pool::attach(std::vector<std::byte>(4097)), Errc::invalid, "limit is 4096");
  EXPECT_EQ(pool.stats().members, 1U);
}

TEST(Attach, WorksWhereProcIsDenied) {
  std::vector<std::byte> descriptor;
  const Child creator = start_creator(descriptor);
  EXPECT_TRUE(in_child([&] {
    become_ordinary_user();
    expect_hello(descriptor);
  }));
}

TEST(Attach, WorksFromAnotherPidNamespace) {
  constexpr int namespaces = CLONE_NEWUSER | CLONE_NEWPID;
  if (!in_child([] { ::_exit(::unshare(namespaces)); })) GTEST_SKIP() << "unshare is denied";
  std::vector<std::byte> descriptor;
  const Child creator = start_creator(descriptor);
  EXPECT_TRUE(in_child([&] {
    ASSERT_EQ(::unshare(namespaces), 0);
    EXPECT_TRUE(in_child([&] {
      ASSERT_EQ(::getpid(), 1);
      Pool pool = must(Pool::attach(descriptor));
      EXPECT_EQ(pool.stats().members, 2U);
      expect_hello(descriptor);
    }));
  }));
}

TEST(Attach, OutlivesTheCreatorAndLeavesNothingAfterTheLastMember) {
  std::vector<std::byte> descriptor;
  Child creator = start_creator(descriptor);
  Child member{[&](Link& link) {
    const Pool pool = must(Pool::attach(descriptor));
    link.signal();
    link.await();
  }};
  member.link().await();
  creator.kill();
  expect_hello(descriptor);
  member.kill();
  EXPECT_FAILS(Pool::attach(descriptor), Errc::gone, "no member");
  const auto id = concat(Hex{must(pool::DescriptorFields::decode(descriptor)).id[0]});
  EXPECT_EQ(must(os::read_file("/proc/net/unix", GiB)).find(id), std::string::npos);
}

TEST(Attach, NeedsTheSecretAndIsNotHeldUpBySilentClients) {
  const Pool pool = shared_pool();
  const auto fields = must(pool::DescriptorFields::decode(pool.descriptor()));
  const auto name = concat("@pinyard-pool-", Hex{fields.id[0]}, "-", Hex{fields.id[1]}, "-1");
  const os::Descriptor silent = must(os::connect_to(name, Deadline{long_wait}));
  EXPECT_FAILS(pool::request_file(fields.id, {1, 2}), Errc::denied, "secret");
  EXPECT_OK(pool::request_file(fields.id, fields.secret));
}

TEST(Attach, StartsNoThreadIfTheSocketIsOff) {
  must(configure("pool.socket=off"));
  const std::size_t threads = thread_count();
  const Pool pool = shared_pool();
  EXPECT_EQ(attach_to(pool).stats().members, 2U);
  EXPECT_LE(thread_count(), threads);
  must(configure("pool.socket=on"));
}

TEST(Members, ReclaimFreesJustWhatTheDeadHeld) {
  Pool pool = shared_pool();
  const auto hold = [](Pool& own, Link&) {
    must(own.allocate(1000)).release();
    return std::array{must(own.allocate(100)), must(own.allocate(3 * MiB))};
  };
  constexpr std::size_t each = 1100 + 3 * MiB;
  Child dying = start_member(pool, hold);
  Child living = start_member(pool, hold);
  dying.link().await();
  living.link().await();
  EXPECT_EQ(must(pool.reclaim()), 0U);
  dying.kill();
  EXPECT_EQ(pool.stats().members, 2U);
  EXPECT_EQ(must(pool.reclaim()), each);
  EXPECT_EQ(must(pool.reclaim()), 0U);
  EXPECT_EQ(pool.stats().used, each);
  living.kill();
  EXPECT_OK(pool.allocate(64 * MiB)) << "a full pool reclaims by itself";
}

TEST(Members, ATicketOutlivesItsGiverUntilItIsVoided) {
  Pool pool = shared_pool();
  Child giver = start_member(pool, [](Pool& own, Link& link) {
    for (const int number : {1, 2}) link.send_value(must(stamped(own, number, 300).give()));
    return 0;
  });
  const auto first = giver.link().receive_value<Ticket>();
  const auto second = giver.link().receive_value<Ticket>();
  giver.kill();
  EXPECT_EQ(must(pool.reclaim()), 0U);
  EXPECT_EQ(pool.stats().in_transit, 600U);
  const Block block = must(pool.take(first));
  EXPECT_EQ(stamp_of(block), 1U);

  Pool heir = attach_to(pool);  // in the dead member's place
  const Ticket of_the_living = must(stamped(heir, 3).give());
  EXPECT_EQ(must(pool.reclaim({.tickets = true})), 300U);
  EXPECT_FAILS(pool.take(second), Errc::stale, "voided");
  EXPECT_OK(pool.take(of_the_living));
}

TEST(Members, AStoppedOneWithTheLockBlocksNoFastPath) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("loop"));
  Receiver receiver = must(pool.receiver("loop"));
  Block large = must(pool.allocate(40 * MiB));
  send_stamped(pool, sender, 0);
  Child stopped{[&](Link&) {
    Pool own = attach_to(pool);
    pool::PoolLock lock{core_of(own).membership()};
    must(lock.acquire());
    ::raise(SIGSTOP);
  }};
  ASSERT_EQ(::waitpid(stopped.pid(), nullptr, WUNTRACED), stopped.pid());
  for (std::uint64_t number = 1; number < 5000; ++number) {
    send_stamped(pool, sender, number);
    Block block = must(receiver.receive(no_wait));
    EXPECT_EQ(stamp_of(must(pool.take(must(block.give())))), number - 1);
  }
  EXPECT_OK(receiver.receive(no_wait));
  large.reset();
  EXPECT_EQ(pool.stats().used, 0U);
  stopped.kill();
  EXPECT_TRUE(is_whole(pool));
}

TEST(Members, AFullPoolTakesTheSlabsOfAnIdleOne) {
  for (const bool has_membarrier : {true, false}) {
    Pool pool = shared_pool(8 * MiB);
    Child idle{[&](Link& link) {
      if (!has_membarrier) deny_syscalls({SYS_membarrier}, EPERM);
      Pool own = attach_to(pool);
      for (int round = 0; round < 2; ++round) {
        std::vector<Block> blocks;
        while (auto block = own.allocate(1000)) blocks.push_back(std::move(*block));
        EXPECT_EQ(blocks.size(), 8 * KiB);
        blocks.clear();
        link.signal();
        link.await();
      }
    }};
    for (int round = 0; round < 2; ++round) {
      idle.link().await();
      EXPECT_TRUE(is_whole(pool));
      idle.link().signal();
    }
    EXPECT_TRUE(idle.succeeds());
  }
}

TEST(Members, ThereMayBeHundredsEachWithThreads) {
  Pool pool = shared_pool(256 * MiB);
  Receiver receiver = must(pool.receiver("all"));
  constexpr std::size_t members = under_sanitizer ? 16 : 256;
  constexpr std::size_t threads = 4;
  std::vector<Child> children;
  while (children.size() < members) {
    children.push_back(start_member(pool, [](Pool& own, Link&) {
      Sender sender = must(own.sender("all"));
      std::array<Block, threads> held;
      std::vector<std::jthread> running;
      running.reserve(threads);
      for (Block& block : held) {
        running.emplace_back([&] {
          block = must(own.allocate(100));
          send_stamped(own, sender, 1);
        });
      }
      running.clear();
      return held;
    }));
  }
  for (std::size_t count = 0; count < members * threads; ++count)
    ASSERT_OK(receiver.receive(long_wait));
  for (Child& child : children) child.link().await();
  EXPECT_EQ(pool.stats().members, members + 1);
  children.clear();
  EXPECT_EQ(must(pool.reclaim()), members * threads * 100);
  EXPECT_TRUE(is_whole(pool));
}

TEST(Members, ThePlacesOfThoseWhoLeftAreUsedAgain) {
  Pool pool = shared_pool(4 * MiB);
  for (unsigned round = 0; round < pool::member_limit + 10; ++round) {
    Pool passing = attach_to(pool);
    must(passing.allocate(64)).release();
  }
  EXPECT_LT(pool.stats().used, 64U * 20);
  must(pool.reclaim());
  EXPECT_TRUE(is_whole(pool));
}

TEST(Fork, InheritedOwnersAreInert) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("fork"));
  Receiver receiver = must(pool.receiver("fork"));
  must(receiver.file_descriptor());
  Block block = stamped(pool, 1);
  EXPECT_TRUE(in_child([&] {
    EXPECT_FAILS(pool.allocate(64), Errc::forked);
    EXPECT_FAILS(pool.reclaim(), Errc::forked);
    EXPECT_FAILS(block.give(), Errc::forked);
    EXPECT_FAILS(sender.send(block, no_wait), Errc::forked);
    EXPECT_FAILS(receiver.receive(no_wait), Errc::forked);
    Pool own = attach_to(pool);
    EXPECT_OK(own.allocate(64));
    block.reset();
    sender.reset();
    receiver.reset();
    pool.reset();
  }));
  EXPECT_EQ(pool.stats().used, 64U);
  EXPECT_TRUE(sender.has_receiver());
  EXPECT_FAILS(receiver.receive(no_wait), Errc::timed_out);
}

TEST(Fork, AChildDoesNotKeepItsDeadParentAlive) {
  Pool pool = shared_pool();
  Child parent{[&](Link& link) {
    const Block block = must(attach_to(pool).allocate(500));
    if (fork_process() == 0) {
      link.signal();
      link.await();
      link.signal();
      ::_exit(0);
    }
    ::pause();
  }};
  parent.link().await();
  parent.kill();
  EXPECT_EQ(must(pool.reclaim()), 500U);
  parent.link().signal();
  parent.link().await();
}

TEST(Inspect, ReportsALivePoolWithoutJoiningIt) {
  Pool pool = shared_pool();
  Child member = start_member(pool, [](Pool& own, Link&) {
    Sender sender = must(own.sender("frames"));
    send_stamped(own, sender, 1, 200);
    return std::pair{std::move(sender), must(own.allocate(5000))};
  });
  member.link().await();
  const std::vector<std::string> paths = must(pool::pools_of(member.pid()));
  ASSERT_EQ(paths.size(), 1U);
  const pool::PoolReport report = must(pool::inspect(paths[0]));
  EXPECT_OK(pool::check_file(paths[0]));
  EXPECT_EQ(report.stats.used, 5200U);
  EXPECT_EQ(report.stats.in_transit, 200U);
  ASSERT_EQ(report.members.size(), 2U);
  EXPECT_EQ(report.members[1].pid, member.pid());
  EXPECT_EQ(report.members[1].bytes, 5000U);
  ASSERT_EQ(report.channels.size(), 1U);
  EXPECT_EQ(report.channels[0].name, "frames");
  EXPECT_EQ(report.channels[0].queued, 1U);
  EXPECT_EQ(report.channels[0].senders, 1U);
  EXPECT_FALSE(report.channels[0].has_receiver);
}

}  // namespace
}  // namespace pinyard::test
