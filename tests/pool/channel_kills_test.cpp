// Kills members at random while they use inboxes, messages of several parts and a deep backlog.
#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include "os/mapping.hpp"
#include "pool/messages.hpp"

namespace pinyard::test {
namespace {

constexpr std::uint32_t clients = under_sanitizer ? 100 : 1002;
constexpr std::size_t deepest = 4000;

// What the clients tell the test, in memory that outlives them.
struct Ledger {
  struct Account {
    std::atomic<std::uint32_t> sent;     // sends that have returned
    std::atomic<std::uint32_t> arrived;  // of those, and of one that has not
    std::atomic<bool> is_receiving;
  };

  std::array<Account, clients> accounts;
  std::array<std::atomic<std::uint64_t>, 1 << 16> latest;  // by a hash of the number
  std::array<std::array<std::atomic<char>, 63>, 4> inbox_names;
  std::atomic<std::uint32_t> faults;
  std::atomic<std::uint32_t> replies;
  std::atomic<std::uint32_t> deep_receives;

  // A message's number has its sender, its turn, and room for its parts' stamps.
  static std::uint64_t number(std::uint32_t id, std::uint32_t turn) {
    return std::uint64_t{id + 1} << 40 | std::uint64_t{turn} << 8;
  }
  static std::size_t parts_of(std::uint64_t number) { return 1 + (number >> 8) % 5; }

  void count_arrival(std::span<const Block> parts) {
    const std::uint64_t first = stamp_of(parts.front());
    const std::uint64_t id = (first >> 40) - 1;
    if (id < clients && has_stamps(parts, first, parts_of(first)) &&
        latest[((first >> 8) + 997 * id) % latest.size()].exchange(first) != first) {
      ++accounts[id].arrived;
    } else {
      ++faults;  // torn, overwritten or repeated
    }
  }
};

class BusyClient {
 public:
  BusyClient(Pool pool, Ledger& ledger, std::uint32_t id)
      : pool_{std::move(pool)},
        ledger_{ledger},
        account_{ledger.accounts[id]},
        id_{id},
        random_{id} {}

  [[noreturn]] void run() {
    for (;;) {
      // The backlog swings between none and several rings.
      random_() % 8 < (id_ / 32 % 2 == 0 ? 6 : 2) ? send() : receive();
      if (random_() % 4 == 0) reply();
      if (random_() % 4 == 0) read_inbox();
      if (random_() % 1024 == 0) must(pool_.reclaim());
    }
  }

 private:
  template <class T>
  bool tolerate(const Result<T>& result) {
    if (result) return true;
    if (result.error().code() != Errc::timed_out && result.error().code() != Errc::gone) {
      std::fprintf(stderr, "%s\n", result.error().message().data());
      ++ledger_.faults;
    }
    return false;
  }

  void send() {
    const std::uint64_t number = Ledger::number(id_, account_.sent);
    std::vector<Block> parts = stamped_parts(pool_, number, Ledger::parts_of(number));
    if (random_() % 16 == 0) parts.front() = must(parts.front().clone());
    if (tolerate(sender_.send(parts, no_wait))) ++account_.sent;
  }

  void receive() {
    if (receiver_.backlog() > pool::ring_size) ++ledger_.deep_receives;
    account_.is_receiving = true;
    if (const auto parts = receiver_.receive_parts(no_wait); tolerate(parts))
      ledger_.count_arrival(*parts);
    account_.is_receiving = false;
  }

  // A name that is read while it changes is that of no inbox.
  std::string any_inbox_name() {
    std::string name;
    for (const std::atomic<char>& letter : ledger_.inbox_names[random_() % 4]) {
      if (letter != 0) name += letter;
    }
    return name;
  }

  static std::uint64_t stamp_for(std::string_view name) {
    return std::hash<std::string_view>{}(name);
  }

  void reply() {
    if (!to_inbox_ || random_() % 16 == 0) {
      addressee_ = any_inbox_name();
      to_inbox_ = pool_.sender(addressee_, {8, WhenFull(random_() % 2)}).value_or(Sender{});
    }
    std::vector<Block> parts = stamped_parts(pool_, stamp_for(addressee_), 3);
    if (to_inbox_) tolerate(to_inbox_.send(parts, no_wait));
  }

  void read_inbox() {
    if (!inbox_ || random_() % 32 == 0) {
      inbox_ = pool_.receiver(any_inbox_name(), {.shared = true}).value_or(Receiver{});
      if (inbox_ && random_() % 2 == 0) return;
      inbox_ = must(pool_.inbox({.shared = random_() % 2 == 0}));
      std::ranges::copy(inbox_.name(), ledger_.inbox_names[random_() % 4].begin());
    }
    const auto parts = inbox_.receive_parts(no_wait);
    if (tolerate(parts))
      ++(has_stamps(*parts, stamp_for(inbox_.name()), 3) ? ledger_.replies : ledger_.faults);
  }

  Pool pool_;
  Ledger& ledger_;
  Ledger::Account& account_;
  std::uint32_t id_;
  std::mt19937_64 random_;
  Sender sender_ = must(pool_.sender("deep", {.depth = deepest}));
  Receiver receiver_ = must(pool_.receiver("deep", {.shared = true}));
  Receiver inbox_;
  std::string addressee_;
  Sender to_inbox_;
};

TEST(RandomKillsInChannels, TearRepeatAndLeakNothing) {
  const auto file = must(os::sealed_memfd("ledger", sizeof(Ledger)));
  const auto mapping = must(os::Mapping::create({.size = sizeof(Ledger), .fd = file.get()}));
  Ledger& ledger = *new (mapping.data()) Ledger{};
  Pool pool = shared_pool(4 * MiB, Heap::slab);
  for (auto& name : ledger.inbox_names) std::ranges::copy(must(pool.inbox()).name(), name.begin());

  std::mt19937 random{1};
  std::array<std::optional<Child>, 2> running;
  for (std::uint32_t id = 0; id < clients; ++id) {
    std::optional<Child>& child = running[id < 2 ? id : random() % 2];
    if (child) {
      ::kill(child->pid(), SIGKILL);
      ASSERT_EQ(child->wait(), SIGKILL);
    }
    child.emplace([&](Link& link) {
      BusyClient client{attach_to(pool), ledger, id};
      link.signal();
      client.run();
    });
    child->link().await();
    std::this_thread::sleep_for(std::chrono::microseconds{random() % 1000});
    if (id % 16 == 1) must(pool.check());
  }
  for (std::optional<Child>& child : running) child.reset();

  ASSERT_OK(pool.reclaim());
  for (Receiver left = must(pool.receiver("deep")); left.backlog() != 0;) {
    ledger.count_arrival(must(left.receive_parts(no_wait)));
  }
  std::size_t lost = 0;
  std::size_t killed_in_receive = 0;
  for (const Ledger::Account& account : ledger.accounts) {
    EXPECT_LE(account.arrived, account.sent + 1) << "only its last send is in doubt";
    lost += account.sent - std::min<std::uint32_t>(account.sent, account.arrived);
    killed_in_receive += account.is_receiving ? 1 : 0;
  }
  EXPECT_LE(lost, killed_in_receive);
  EXPECT_EQ(ledger.faults, 0U);
  EXPECT_TRUE(ledger.replies != 0 && ledger.deep_receives != 0) << "the clients hardly ran";
  EXPECT_TRUE(is_whole(pool));
  const pool::Metadata& metadata = core_of(pool).metadata();
  for (std::uint32_t index = 0; index < metadata.channels_used(); ++index) {
    EXPECT_NE(pool::Ring(metadata, index).use().kind(), pool::ChannelUse::Kind::inbox);
    EXPECT_NE(pool::Ring(metadata, index).use().kind(), pool::ChannelUse::Kind::ending);
  }
}

}  // namespace
}  // namespace pinyard::test
