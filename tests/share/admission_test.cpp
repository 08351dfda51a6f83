// Who gets in, and what a client that misbehaves can do to the owner.
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "backends/relay/ring.hpp"
#include "os/mapping.hpp"
#include "owner.hpp"
#include "share/peer/connection.hpp"
#include "support/files.hpp"
#include "support/restrictions.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

using share::PacketType;

os::Descriptor dial(Wire address) {
  return must(os::connect_to(must(share::Address::read(address)).socket, Deadline{long_enough}));
}

TEST(Admission, NeedsTheSecretFromTheAddress) {
  Borrower side{"relay", lends(100)};
  share::Address guessed = must(share::Address::read(side.address));
  guessed.peer_secret.words[1] ^= 1;
  EXPECT_FAILS(side.endpoint.connect(must(guessed.write())), Errc::denied, "wrong secret");
  side.finish();
}

TEST(Admission, TheOwnerMustProveItselfToo) {
  Borrower side{"relay", lends(100)};
  share::Address other = must(share::Address::read(side.address));
  other.owner_secret.words[0] ^= 1;
  EXPECT_FAILS(side.endpoint.connect(must(other.write())), Errc::gone, "something else");
  side.finish();
}

TEST(Admission, RefusesBytesThatAreNoAddress) {
  Endpoint endpoint = must(Endpoint::create());
  Bytes address = copy_of(endpoint.address());
  EXPECT_LE(address.size(), max_address_size);
  EXPECT_FAILS(endpoint.connect({}), Errc::invalid, "address");
  EXPECT_FAILS(endpoint.connect(patterned(100, 1)), Errc::invalid, "address");
  EXPECT_FAILS(endpoint.connect(Bytes(max_address_size + 1)), Errc::invalid, "limit is 1024");
  share::Address crowded;
  crowded.mechanisms.resize(share::max_mechanisms + 1);
  EXPECT_FAILS(endpoint.connect(must(crowded.write())), Errc::corrupt, "17 mechanisms");
  EXPECT_FAILS(endpoint.connect(Wire{address}.first(address.size() - 1)), Errc::corrupt);
  address[20] ^= std::byte{1};
  EXPECT_FAILS(endpoint.connect(address), Errc::corrupt);
}

TEST(Admission, RefusesAMessageBeyondTheLimit) {
  const Endpoint endpoint = must(Endpoint::create());
  const os::Descriptor caller = dial(endpoint.address());
  const Deadline deadline{long_enough};
  ASSERT_OK(os::send_message(caller.get(), Bytes(share::max_packet_size + 1), {}, deadline));
  share::ReceivedPacket answer;
  ASSERT_OK(answer.receive(caller.get(), deadline));
  EXPECT_FAILS(answer.expect(PacketType::accept, 2), Errc::corrupt, "limit of 2 KiB");
}

TEST(Admission, AnotherUserGetsInOnlyIfTheOwnerAllowsIt) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can be two users";
  Child stranger{[](Link& link) {
    become_ordinary_user();
    Endpoint endpoint = must(Endpoint::create());
    EXPECT_FAILS(endpoint.connect(link.receive()), Errc::denied, "allow_other_users");
    Peer peer = must(endpoint.connect(link.receive()));
    EXPECT_FAILS(peer.supports("cma"), Errc::unsupported, "same user");
    const Bytes handle = link.receive();
    Bytes bytes(100);
    EXPECT_OK(peer.read(handle, 0, bytes));
    EXPECT_TRUE(has_pattern(bytes, 1));
    EXPECT_EQ(must(peer.mechanism(handle)), "relay");
  }};
  const TempFolder folder;
  const Endpoint closed = must(Endpoint::create());
  Side open{{.path = folder / "socket", .allow_other_users = true}};
  const Export loan = must(open.endpoint.share(open.allocate(100, 1), Access::remote_read));
  for (const Wire bytes : {closed.address(), open.endpoint.address(), loan.handle()}) {
    stranger.link().send(bytes);
  }
  EXPECT_TRUE(stranger.succeeds());
}

TEST(Admission, ASocketFileIsPrivateAndIsRemovedOrReclaimed) {
  const TempFolder folder;
  const std::string path = folder / "socket";
  Borrower side{{.path = path}, lends(100)};
  struct stat file {};
  ASSERT_EQ(::stat(path.c_str(), &file), 0);
  EXPECT_EQ(file.st_mode & 0777, 0600U);
  EXPECT_FAILS(Endpoint::create({.path = path}), Errc::busy, "in use");
  EXPECT_TRUE(side.sees(side.next_handle(), 100, 1));

  side.owner.kill();
  Endpoint heir = must(Endpoint::create({.path = path}));
  EXPECT_FAILS(side.endpoint.connect(side.address), Errc::gone, "another endpoint");
  heir.reset();
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST(Admission, ABadPathIsRefusedAndNoFileIsLost) {
  const TempFolder folder;
  write_file(folder / "notes", "keep");
  EXPECT_FAILS(Endpoint::create({.path = folder / "notes"}), Errc::invalid, "not a socket");
  EXPECT_EQ(contents_of(folder / "notes"), "keep");
  EXPECT_FAILS(Endpoint::create({.path = folder / std::string(200, 'x')}), Errc::invalid, "107");
  EXPECT_FALSE(Endpoint::create({.path = folder / "no/such/folder"}));
}

TEST(Admission, SilentCallersCostFewDescriptorsAndKeepNobodyOut) {
  Borrower side{"relay", [](Owner& owner) {
                  const std::size_t before = descriptor_count();
                  const Export loan = owner.lend(owner.allocate(100, 1));
                  owner.link.await();
                  EXPECT_LE(descriptor_count(), before + 70);
                }};
  const Bytes handle = side.next_handle();
  std::vector<os::Descriptor> silent(300);
  for (auto& socket : silent) socket = dial(side.address);
  side.peer = must(side.endpoint.connect(side.address));
  EXPECT_TRUE(side.sees(handle, 100, 1));
  side.finish();
}

TEST(Admission, AnOwnerOutOfDescriptorsSaysSoAndRecovers) {
  Borrower side{"cma", [](Owner& owner) {
                  const rlimit few{64, 64};
                  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &few), 0);
                  std::vector<os::Descriptor> all;
                  while (all.emplace_back(::dup(STDERR_FILENO))) {
                  }
                  owner.pause();
                  all.clear();
                  owner.pause();
                }};
  side.await_pause();
  EXPECT_FAILS(side.endpoint.connect(side.address), Errc::exhausted, "ulimit -n");
  side.step();
  EXPECT_OK(side.endpoint.connect(side.address));
  side.finish();
}

TEST(Admission, GarbageBeforeOrAfterTheHelloHarmsNobody) {
  Borrower side{"relay", lends(100, Access::remote_read)};
  const Bytes handle = side.next_handle();
  const auto id = must(share::Handle::read(handle)).id();
  const share::Connection client{
      must(share::Handshake::request(must(share::Address::read(side.address))))};
  ASSERT_OK(client.call({.type = PacketType::start_proxy}));
  const Deadline deadline{long_enough};

  for (std::uint32_t round = 1; round <= 300; ++round) {
    const Bytes garbage = patterned(round * round % 5000 + 1, round);
    const os::Descriptor stranger = dial(side.address);
    (void)os::send_message(stranger.get(), garbage, {}, deadline);
    ASSERT_OK(os::send_message(client.socket(), garbage, {}, deadline));
    // Well formed, but nonsense, and nobody reads the answers.
    const share::Packet nonsense{.type = static_cast<PacketType>(round % 11),
                                 .mechanism = static_cast<std::uint8_t>(round % 3 == 0 ? round : 0),
                                 .id = round % 2 == 0 ? id : component::ExportId{round, ~round},
                                 .value = ~std::uint64_t{round},
                                 .data = Wire{garbage}.first(std::min(garbage.size(), 16UL))};
    ASSERT_OK(client.send(nonsense, {stranger.get()}));
  }
  EXPECT_OK(client.call({.type = PacketType::start_proxy}));
  EXPECT_TRUE(side.sees(handle, 100, 1));
  side.finish();
}

// A borrower whose own checks are broken: the owner makes them again, from its own record.
TEST(Admission, TheRelayServesOnlyExportedRangesWithTheirAccess) {
  using namespace backends::relay;
  Borrower side{"relay", lends(100, Access::remote_read)};
  const Bytes handle = side.next_handle();
  const auto id = must(share::Handle::read(handle)).id();
  const share::Connection client{
      must(share::Handshake::request(must(share::Address::read(side.address))))};
  const auto piece = must(client.call({.type = PacketType::start_proxy}));
  const auto mapping = must(os::map_sealed(piece.file.get(), sizeof(Ring), PROT_READ));
  const auto& ring = *reinterpret_cast<const Ring*>(mapping.data());
  const auto status_of = [&](component::ExportId of, const Request& order) {
    const std::uint32_t before = ring.served;
    must(client.send(
        {.type = PacketType::post, .id = of, .data = std::as_bytes(std::span{&order, 1})}));
    EXPECT_TRUE(eventually([&] { return ring.served != before; }));
    return ring.outcomes[0].status.load();
  };

  EXPECT_EQ(status_of(id, {.offset = 1, .size = 100}), Status::refused);
  EXPECT_EQ(status_of(id, {.offset = UINT64_MAX, .size = 2}), Status::refused);
  EXPECT_EQ(status_of(id, {.size = 100, .writes = 1}), Status::refused);
  EXPECT_EQ(status_of({id.serial + 1, id.slot}, {.size = 100}), Status::ended);
  EXPECT_EQ(ring.cells[0][0] | ring.cells[0][1] | ring.cells[0][99], std::byte{});
  EXPECT_EQ(status_of(id, {.size = 100}), Status::done);
  EXPECT_TRUE(has_pattern(std::span{ring.cells[0]}.first(100), 1));
  EXPECT_NE(::ftruncate(piece.file.get(), 0), 0);
  EXPECT_TRUE(side.sees(handle, 100, 1));
  side.finish();
}

TEST(Admission, ABorrowerStoppedMidRelayStallsNoOther) {
  constexpr std::size_t size = 8 * MiB;
  Child slow{[](Link& link) {
    Side own{{.mechanisms = "relay"}};
    Peer peer = must(own.endpoint.connect(link.receive()));
    const Bytes handle = link.receive();
    Bytes bytes(size);
    must(peer.read(handle, 0, bytes));
    link.signal();
    for (;;) must(peer.read(handle, 0, bytes));
  }};
  Borrower side{"relay", lends(size)};
  const Bytes handle = side.next_handle();
  slow.link().send(side.address);
  slow.link().send(handle);
  slow.link().await();
  ASSERT_EQ(::kill(slow.pid(), SIGSTOP), 0);
  EXPECT_TRUE(side.sees(handle, size, 1));
  side.finish();
}

TEST(Admission, AStoppedOwnerTimesOutAndServesAgainLater) {
  Borrower side{"relay", lends(MiB)};
  const Bytes handle = side.next_handle();
  ASSERT_TRUE(side.sees(handle, MiB, 1));
  side.stop_owner();
  must(configure("share.timeout_ms=50"));
  Bytes bytes(1000);
  EXPECT_FAILS(side.peer.read(handle, 7, bytes), Errc::timed_out, "share.timeout_ms");
  EXPECT_FAILS(side.peer.read(handle, 7, bytes), Errc::timed_out, "share.timeout_ms");
  EXPECT_FAILS(side.endpoint.connect(side.address), Errc::timed_out, "share.timeout_ms");
  must(configure("share.timeout_ms=30000"));
  ASSERT_EQ(::kill(side.owner.pid(), SIGCONT), 0);
  EXPECT_TRUE(side.sees(handle, MiB, 1));
  side.finish();
}

}  // namespace
}  // namespace pinyard::test
