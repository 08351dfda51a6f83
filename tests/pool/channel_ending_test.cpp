// Inboxes, removing a channel, and flushing one.
#include <set>
#include <thread>

#include "pool/messages.hpp"

namespace pinyard::test {
namespace {

// Makes an inbox, tells its name, and waits to be killed.
struct Client {
  explicit Client(const Pool& pool, ReceiverOptions options = {})
      : child{[&](Link& link) {
          const Receiver inbox = must(attach_to(pool).inbox(options));
          link.send(std::as_bytes(std::span{inbox.name()}));
          link.await();
        }} {
    for (const std::byte byte : child.link().receive()) name += static_cast<char>(byte);
  }

  Child child;
  std::string name;
};

TEST(Inbox, EndsWithItsReceiverAndFreesWhatWaits) {
  Pool pool = shared_pool();
  Receiver inbox = must(attach_to(pool).inbox());
  const std::string name{inbox.name()};
  Sender sender = must(pool.sender(name, {.depth = SIZE_MAX}));
  EXPECT_FAILS(pool.receiver(name), Errc::busy);
  EXPECT_FAILS(pool.receiver(name, {.shared = true}), Errc::busy);
  for (int number = 0; number < 3000; ++number) send_parts(pool, sender, number, number % 3);
  EXPECT_TRUE(sender.has_receiver());
  inbox.reset();
  EXPECT_TRUE(is_whole(pool));
  Block block = stamped(pool, 1);
  EXPECT_FAILS(sender.send(block, long_wait), Errc::gone, "inbox");
  EXPECT_EQ(stamp_of(block), 1U);
  EXPECT_FALSE(sender.has_receiver());
  EXPECT_FAILS(pool.sender(name), Errc::gone);
  EXPECT_FAILS(pool.receiver(name), Errc::gone);
}

TEST(Inbox, IsOutOfReachOfTheSendersOfAnEarlierOneInItsPlace) {
  Pool pool = shared_pool(MiB);
  std::set<std::string> names;
  std::vector<Sender> old;
  for (int count = 0; count < 100; ++count) {
    Receiver inbox = must(pool.inbox());
    ASSERT_TRUE(names.emplace(inbox.name()).second);
    Sender sender = must(pool.sender(inbox.name(), {1, WhenFull{count % 2}}));
    send_stamped(pool, sender, count);
    for (Sender& stale : old) {
      EXPECT_FAILS(stale.send_empty(long_wait), Errc::gone);
      ASSERT_EQ(stale.backlog() + stale.has_receiver(), 0U);
    }
    ASSERT_EQ(stamp_of(must(inbox.receive(no_wait))), static_cast<std::uint64_t>(count));
    old.push_back(std::move(sender));
  }
  Receiver inbox = must(pool.inbox({.senders = 1}));
  const Sender sender = must(pool.sender(inbox.name()));
  old.clear();
  EXPECT_FAILS(inbox.receive(no_wait), Errc::timed_out) << "its own sender is open";
  EXPECT_FAILS(shared_pool(MiB).sender(inbox.name()), Errc::gone);
}

TEST(Inbox, ThatIsSharedEndsWithTheLastOfItsReceivers) {
  Pool pool = shared_pool();
  Client client{pool, {.shared = true}};
  Sender sender = must(pool.sender(client.name));
  EXPECT_FAILS(pool.receiver(client.name), Errc::busy, "must be shared too");
  std::array own{must(pool.receiver(client.name, {.shared = true})),
                 must(attach_to(pool).receiver(client.name, {.shared = true}))};
  EXPECT_EQ(own[0].name(), client.name);
  client.child.kill();
  must(pool.reclaim());
  for (Receiver& receiver : own) {
    send_stamped(pool, sender, 1);
    receiver.reset();
  }
  EXPECT_TRUE(is_whole(pool));
  EXPECT_FAILS(sender.send_empty(no_wait), Errc::gone);
}

TEST(Inbox, OfAKilledClientIsGoneToEachCall) {
  Pool pool = shared_pool();
  for (int call = 0; call < 5; ++call) {
    Client client{pool, {.shared = true}};
    Sender sender = must(pool.sender(client.name));
    send_stamped(pool, sender, 1);
    client.child.kill();
    EXPECT_FAILS(pool.receiver(client.name, {.shared = true}), Errc::gone);
    switch (call) {
      case 0: EXPECT_FAILS(sender.send_empty(no_wait), Errc::gone); break;
      case 1: EXPECT_FAILS(pool.sender(client.name), Errc::gone); break;
      case 2: EXPECT_FAILS(sender.flush(no_wait), Errc::gone); break;
      case 3: EXPECT_EQ(must(pool.remove_channel(client.name)), 64U); break;
      default: EXPECT_FALSE(sender.has_receiver());
    }
    EXPECT_EQ(pool.stats().used, 0U) << call;
  }
}

TEST(Inbox, WakesTheSendersThatWaitWhenItEnds) {
  Pool pool = shared_pool();
  for (const bool is_killed : {false, true}) {
    Client client{pool};
    Sender sender = must(pool.sender(client.name, {.depth = 1}));
    must(sender.send_empty(no_wait));
    std::array<std::jthread, 3> waiters;
    for (std::jthread& waiter : waiters) {
      waiter = std::jthread{[&] { EXPECT_FAILS(sender.send_empty(long_wait), Errc::gone); }};
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
    is_killed ? client.child.kill() : client.child.link().signal();
  }
}

// The server neither calls reclaim(), nor looks at an inbox again.
TEST(Inbox, OfKilledClientsStrandNeitherBytesNorChannels) {
  for (const std::size_t reply : {std::size_t{64}, 400 * KiB}) {
    Pool pool = shared_pool(MiB);
    std::vector<Sender> kept;
    for (int count = 0; count < 40; ++count) {
      const Client client{pool};
      kept.push_back(must(pool.sender(client.name)));
      send_stamped(pool, kept.back(), 1, reply);
    }
    EXPECT_OK(pool.allocate(MiB, 0, long_wait));
  }
}

TEST(Inbox, LosesNoBlockToASendThatRacesWithItsEnd) {
  Pool pool = shared_pool();
  for (int round = 0; round < 100; ++round) {
    Receiver inbox = must(pool.inbox());
    const std::jthread server{[&pool, sender = must(pool.sender(inbox.name()))]() mutable {
      for (Result<void> sent; sent;) {
        std::vector<Block> parts = stamped_parts(pool, 1, 2);
        sent = sender.send(parts, long_wait);
      }
    }};
    must(inbox.receive_parts(long_wait));
    inbox.reset();
  }
  EXPECT_TRUE(is_whole(pool));
}

TEST(Inbox, ALargePoolHasThousands) {
  Pool pool = shared_pool(3 * GiB);
  std::vector<Receiver> inboxes;
  while (auto inbox = pool.inbox({.shared = true})) inboxes.push_back(std::move(*inbox));
  EXPECT_EQ(inboxes.size(), pool.extent().size() / MiB);
  EXPECT_TRUE(in_child([&] {
    Pool own = attach_to(pool);
    for (std::size_t index = 0; index < inboxes.size(); ++index) {
      Sender sender = must(own.sender(inboxes[index].name()));
      send_stamped(own, sender, index);
    }
    ::_exit(0);
  }));
  EXPECT_EQ(must(pool.reclaim()), 0U);
  EXPECT_OK(pool.check());
  for (std::size_t index = 0; index < inboxes.size(); ++index) {
    ASSERT_EQ(stamp_of(must(inboxes[index].receive(no_wait))), index);
  }
  inboxes[2000].reset();
  EXPECT_OK(pool.sender("named"));
}

TEST(RemoveChannel, FreesItsMessagesAndItsNameUnlessAnEndLives) {
  Pool pool = shared_pool();
  EXPECT_EQ(must(pool.remove_channel("old")), 0U);
  EXPECT_FAILS(pool.remove_channel(""), Errc::invalid);
  Sender sender = must(pool.sender("old"));
  send_stamped(pool, sender, 1, 5000);
  send_parts(pool, sender, 1, 3);
  EXPECT_FAILS(pool.remove_channel("old"), Errc::busy, "live sender");
  sender.reset();
  Receiver receiver = must(pool.receiver("old"));
  EXPECT_FAILS(pool.remove_channel("old"), Errc::busy, "live receiver");
  EXPECT_FAILS(pool.remove_channel(must(pool.inbox()).name()), Errc::busy);
  receiver.reset();
  EXPECT_EQ(must(pool.remove_channel("old")), 5000U + 3 * 64);
  EXPECT_FAILS(must(pool.receiver("old", {.senders = 1})).receive(no_wait), Errc::timed_out);
  EXPECT_TRUE(is_whole(pool));
}

TEST(Flush, WaitsForItsOwnMessagesAlone) {
  Pool pool = shared_pool();
  Sender sender = must(pool.sender("jobs"));
  Sender other = must(pool.sender("jobs"));
  Receiver receiver = must(pool.receiver("jobs"));
  must(other.send_empty(no_wait));
  EXPECT_OK(sender.flush(no_wait));
  must(sender.send_empty(no_wait));
  std::jthread{[&] { must(sender.send_empty(no_wait)); }}.join();
  must(other.send_empty(no_wait));
  for (int count = 0; count < 2; ++count) must(receiver.receive(no_wait));
  EXPECT_FAILS(sender.flush(std::chrono::milliseconds{1}), Errc::timed_out);
  sender.interrupt();
  EXPECT_FAILS(sender.flush(long_wait), Errc::interrupted);
  const std::jthread reader{[&] { must(receiver.receive(no_wait)); }};
  EXPECT_OK(sender.flush(long_wait));
  EXPECT_FAILS(other.flush(no_wait), Errc::timed_out);
  EXPECT_FAILS(Sender{}.flush(no_wait), Errc::invalid);
}

TEST(Flush, TellsWhetherAnInboxTookTheMessagesBeforeItEnded) {
  Pool pool = shared_pool();
  Receiver inbox = must(pool.inbox());
  std::array senders{must(pool.sender(inbox.name())), must(pool.sender(inbox.name()))};
  for (Sender& sender : senders) send_stamped(pool, sender, 1);
  must(inbox.receive(no_wait));
  inbox.reset();
  for (int later = 0; later < 3; ++later) {
    must(must(pool.sender(must(pool.inbox()).name())).send_empty(no_wait));
  }
  EXPECT_OK(senders[0].flush(no_wait));
  EXPECT_FAILS(senders[1].flush(long_wait), Errc::gone);
  senders = {};
  const std::array both{must(pool.inbox()), must(pool.inbox())};
  EXPECT_EQ(core_of(pool).metadata().channels_used(), 2U);
}

}  // namespace
}  // namespace pinyard::test
