#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include <pinyard/process.hpp>

#include "base/format.hpp"
#include "os/identity.hpp"
#include "os/socket.hpp"
#include "pool/fixtures.hpp"
#include "support/files.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

using Id = std::array<std::uint64_t, 2>;

class Names : public testing::Test {
 protected:
  // A member that tells its pool's id, and stays until it is killed.
  static Child member_by(const std::function<Result<Pool>()>& join, Id& id) {
    Child member{[&](Link& link) {
      const Pool pool = must(join());
      link.send_value(pool.id());
      link.await();
    }};
    id = member.link().receive_value<Id>();
    return member;
  }

  const std::string name = concat("caf\u00e9 /", Hex{os::random_word()});
  const PoolOptions options{.size = 8 * MiB, .name = name};
};

TEST_F(Names, LeadToOnePoolAndGoWithIt) {
  const std::size_t descriptors = descriptor_count();
  EXPECT_FAILS(Pool::find(name), Errc::gone, name);
  {
    Pool pool = must(Pool::create(options));
    EXPECT_FAILS(Pool::create(options), Errc::busy, "Pool::find");
    EXPECT_TRUE(in_child([&, id = pool.id()] {
      Pool found = must(Pool::find(name));
      EXPECT_EQ(found.id(), id);
      Sender sender = must(found.sender("jobs"));
      send_stamped(found, sender, 7);
    }));
    EXPECT_EQ(stamp_of(must(must(pool.receiver("jobs")).receive(no_wait))), 7U);
    EXPECT_NE(pool.id(), shared_pool().id());
  }
  EXPECT_FAILS(Pool::find(name), Errc::gone);
  EXPECT_EQ(descriptor_count(), descriptors);
  EXPECT_EQ(Pool{}.id(), Id{});
}

TEST_F(Names, LastAsLongAsAnyMemberHoweverItJoined) {
  Id first{};
  Id id{};
  Child creator = member_by([&] { return Pool::create(options); }, first);
  Child finder = member_by([&] { return Pool::find(name); }, id);
  creator.kill();
  Pool own = must(Pool::find(name));
  const std::vector<std::byte> descriptor{own.descriptor().begin(), own.descriptor().end()};
  Child attacher = member_by([&] { return Pool::attach(descriptor); }, id);
  own.reset();
  finder.kill();
  EXPECT_EQ(must(Pool::find(name)).id(), first);
  attacher.kill();
  EXPECT_FAILS(Pool::find(name), Errc::gone);
  EXPECT_NE(must(Pool::join_or_create(options)).id(), first);
}

TEST_F(Names, AreNotKeptByAForkedChild) {
  Pool pool = must(Pool::create(options));
  Child bystander{[](Link& link) {
    link.signal();
    link.await();
  }};
  bystander.link().await();
  pool.reset();
  EXPECT_FAILS(Pool::find(name), Errc::gone);
}

TEST_F(Names, AreFoundPastAStoppedMemberAndWithoutThePoolsSocket) {
  Id first{};
  Id id{};
  const Child creator = member_by([&] { return Pool::create(options); }, first);
  const Child other = member_by(
      [&] {
        must(configure("pool.socket=off"));
        return Pool::find(name);
      },
      id);
  ::kill(creator.pid(), SIGSTOP);
  EXPECT_EQ(must(Pool::find(name)).id(), first);
}

TEST_F(Names, AreKeptByOneWhoAttachedWhileAllWereStopped) {
  Child creator{[&](Link& link) {
    const Pool pool = must(Pool::create(options));
    link.send(pool.descriptor());
    link.await();
  }};
  const std::vector<std::byte> descriptor = creator.link().receive();
  ::kill(creator.pid(), SIGSTOP);
  ASSERT_EQ(::waitpid(creator.pid(), nullptr, WUNTRACED), creator.pid());
  Pool late = must(Pool::attach(descriptor));
  creator.kill();
  EXPECT_FAILS(Pool::create(options), Errc::busy);
  Pool found = must(Pool::join_or_create(options));
  EXPECT_EQ(found.id(), late.id());
  late.reset();
  EXPECT_EQ(must(Pool::find(name)).id(), found.id());
  found.reset();
  EXPECT_OK(Pool::create(options));
}

TEST_F(Names, RacingProcessesAllEndInOnePool) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  for (const PoolOptions& each : {options, PoolOptions{.size = MiB, .path = path}}) {
    std::vector<Child> racers;
    racers.reserve(12);
    for (int i = 0; i < 12; ++i) {
      racers.emplace_back([&](Link& link) {
        link.await();
        for (int round = 0; round < 10; ++round) must(Pool::join_or_create(each));
        const Pool pool = must(Pool::join_or_create(each));
        link.send_value(pool.id());
        link.await();
      });
    }
    for (Child& racer : racers) racer.link().signal();
    const Pool pool = must(Pool::join_or_create(each));
    for (Child& racer : racers) EXPECT_EQ(racer.link().receive_value<Id>(), pool.id());
    EXPECT_EQ(pool.stats().members, 13U);
  }
}

TEST_F(Names, BelongToOneUser) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can be two users";
  const std::string our_socket = "@pinyard-name-0-" + name;
  Pool ours = must(Pool::create(options));
  Child other_user{[&, id = ours.id()](Link& link) {
    become_ordinary_user();
    EXPECT_FAILS(Pool::find(name), Errc::gone);
    EXPECT_NE(must(Pool::join_or_create(options)).id(), id);

    const os::Descriptor socket = must(os::connect_to(our_socket, Deadline{long_wait}));
    std::array<std::byte, 1> message{std::byte{1}};
    (void)os::send_message(socket.get(), message, {}, Deadline{long_wait});
    EXPECT_FAILS(os::receive_message(socket.get(), message, Deadline{long_wait}), Errc::gone);

    link.signal();
    link.await();
    const os::Descriptor occupied = must(os::listen_on(our_socket));
    link.signal();
    link.await();
  }};
  other_user.link().await();
  ours.reset();
  other_user.link().signal();
  other_user.link().await();
  EXPECT_FAILS(Pool::find(name), Errc::denied, "user 65534");
  EXPECT_FAILS(Pool::join_or_create(options), Errc::denied, "user 65534");
  other_user.link().signal();
  EXPECT_TRUE(other_user.succeeds());
}

TEST_F(Names, MistakesAreNamedAndTakeNoName) {
  using namespace std::string_view_literals;
  const std::string too_long(64, 'x');
  for (const std::string_view bad : {""sv, "a\0b"sv, std::string_view{too_long}}) {
    EXPECT_FAILS(Pool::find(bad), Errc::invalid, "1 to 63 bytes");
  }
  EXPECT_FAILS(Pool::create({.size = MiB, .name = too_long}), Errc::invalid, "1 to 63 bytes");
  EXPECT_FAILS(Pool::create({.size = MiB, .path = "/tmp/x", .name = name}), Errc::invalid,
               "no path");
  EXPECT_FAILS(Pool::create({.size = MiB, .memory = Memory::cuda, .name = name}), Errc::invalid,
               "host memory");
  EXPECT_FAILS(Pool::join_or_create({.size = MiB, .shared = true}), Errc::invalid,
               "a name or a path");
  EXPECT_FAILS(Pool::join_or_create({.name = name}), Errc::invalid, "size");
  EXPECT_FAILS(Pool::join_or_create({.size = MiB, .page_size = 3, .name = name}), Errc::invalid);
  EXPECT_FAILS(Pool::find(name), Errc::gone);

  const TempFolder folder;
  write_file(folder / "notes", "keep");
  std::filesystem::create_symlink(folder / "nothing", folder / "link");
  EXPECT_FAILS(Pool::join_or_create({.size = MiB, .path = folder / "notes"}), Errc::corrupt);
  EXPECT_FAILS(Pool::join_or_create({.size = MiB, .path = folder / "link"}), Errc::busy, "exists");
  EXPECT_EQ(contents_of(folder / "notes"), "keep");

  const std::string longest = name + std::string(63 - name.size(), 'x');
  const Pool pool = must(Pool::from_hints("size=1M, name='" + longest + "'"));
  EXPECT_EQ(must(Pool::find(longest)).id(), pool.id());
}

}  // namespace
}  // namespace pinyard::test
