// Opening a stored file of each format. A member of an older release is played by its lock on it.
#include <latch>
#include <thread>

#include "pool/format/identity.hpp"
#include "pool/inspect.hpp"
#include "pool/messages.hpp"
#include "pool/recovery/migration.hpp"
#include "pool/sample_file.hpp"
#include "pool/tracer.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t sample_backlog = 1500;

// What format 3 added: a backlog in a segment, messages of several parts, and an open inbox. The
// first message has the name of that.
void add_format_3(Pool& pool) {
  static const Receiver inbox = must(pool.inbox());
  Sender replies = must(pool.sender(inbox.name()));
  send_parts(pool, replies, 5, 2);
  Sender sender = must(pool.sender("deep", {.depth = SIZE_MAX}));
  Block name = must(pool.allocate(inbox.name().size()));
  must(copy(name.buffer(), std::span{inbox.name()}));
  must(sender.send(name, no_wait));
  for (std::size_t turn = 0; turn < sample_backlog; ++turn) {
    send_parts(pool, sender, turn, turn % 400 == 0 ? 3 : 0);
  }
}

TEST(StoredFile, DISABLED_OfANewFormatIsWrittenToTheWorkingFolder) {
  write_sample_pool("sample.pool", add_format_3);
}

TEST(StoredFile, OfFormat3OpensWhole) {
  const TempFolder folder;
  const std::string path = folder / "stored.pool";
  write_file(path, contents_of(PINYARD_POOL_FIXTURES "/format-3.pool"));
  {
    Pool pool = must(Pool::open(path));
    Receiver receiver = must(pool.receiver("deep", {.senders = 1}));
    const Block name = must(receiver.receive(no_wait));
    for (std::size_t turn = 0; turn < sample_backlog; ++turn) {
      ASSERT_TRUE(has_stamps(must(receiver.receive_parts(no_wait)), turn, turn % 400 == 0 ? 3 : 0));
    }
    EXPECT_FAILS(receiver.receive(no_wait), Errc::gone);
    const Wire text = name.buffer().bytes();
    EXPECT_EQ(must(pool.remove_channel({reinterpret_cast<const char*>(text.data()), text.size()})),
              2U * 64);
  }
  expect_sample_pool(path);
}

class Migration : public testing::TestWithParam<unsigned> {
 protected:
  Migration() { write_file(path_, original_); }

  static bool lock_as_member(const os::Descriptor& file, pool::Serial serial) {
    struct flock lock = pool::byte_lock(F_RDLCK, serial);
    return ::fcntl(file.get(), F_OFD_SETLK, &lock) == 0;
  }

  const std::string original_ =
      contents_of(concat(PINYARD_POOL_FIXTURES "/format-", GetParam(), ".pool"));
  TempFolder folder_;
  std::string path_ = folder_ / "old.pool";
};
INSTANTIATE_TEST_SUITE_P(FromFormat, Migration, testing::Range(1U, pool::format_version),
                         testing::PrintToStringParamName());

TEST_P(Migration, IsLeftToTheFirstOpenAndGivesAPoolThatClones) {
  EXPECT_EQ(must(pool::inspect(path_)).format, GetParam());
  EXPECT_OK(pool::check_file(path_));
  EXPECT_TRUE(contents_of(path_) == original_);
  EXPECT_OK(Pool::open(path_));
  EXPECT_EQ(must(pool::inspect(path_)).format, pool::format_version);
  expect_sample_pool(path_);
  EXPECT_OK(must(must(Pool::open(path_)).allocate(64)).clone());
}

TEST_P(Migration, NeverRunsUnderALiveMemberOfAnOlderRelease) {
  os::Descriptor member = must(os::open_file(path_, O_RDONLY));
  ASSERT_TRUE(lock_as_member(member, 1));
  EXPECT_FAILS(Pool::open(path_), Errc::busy, "older pinyard");
  EXPECT_TRUE(contents_of(path_) == original_);
  member.reset();
  expect_sample_pool(path_);
}

TEST_P(Migration, KeepsOutAProcessOfAnOlderReleaseThatWasAboutToJoin) {
  const os::Descriptor late = must(os::open_file(path_, O_RDONLY));
  Pool pool = must(Pool::open(path_));
  const pool::Header& header = core_of(pool).metadata().header();
  const pool::Serial last =
      GetParam() == 1 ? header.last_serial_of_format_1 : header.last_serial_of_format_2;
  for (const pool::Serial tries : {1, 1 << 16}) EXPECT_FALSE(lock_as_member(late, last + tries));
  EXPECT_EQ(must(Pool::open(path_)).stats().members, 2U);
}

TEST_P(Migration, MayBeRacedFor) {
  for (int round = 0; round < 20; ++round) {
    write_file(path_, original_);
    std::latch ready{4};
    std::array<std::jthread, 4> racers;
    for (std::jthread& racer : racers) {
      racer = std::jthread{[&] {
        ready.arrive_and_wait();
        EXPECT_OK(Pool::open(path_));
      }};
    }
    racers = {};
    expect_sample_pool(path_);
  }
}

// In a copy of the file every member is dead, so it is what a kill at that instruction leaves.
TEST_P(Migration, SurvivesAKillAtEachInstruction) {
  if (const char* const reason = why_no_tracing()) GTEST_SKIP() << reason;
  const Child opener{[&](Link&) {
    // Stepping through the audit, which writes nothing, would take minutes.
    pool::Storage storage = must(pool::open_storage(path_));
    const pool::StoredPool stored = must(pool::read_metadata(storage));
    ASSERT_TRUE(consent_to_tracing());
    pause_for_tracer();
    must(pool::migrate(storage, stored.metadata, path_));
    pause_for_tracer();
  }};
  Tracer tracer{opener.pid()};
  const os::Descriptor file = must(os::open_file(path_, O_RDONLY));
  const pool::Geometry geometry{256 * KiB, Heap::slab};
  const auto mapping = must(os::Mapping::create(
      {.size = geometry.file_size(), .fd = file.get(), .protection = PROT_READ}));
  const std::string_view bytes{reinterpret_cast<const char*>(mapping.data()), mapping.size()};
  std::string seen;
  int states = 0;
  do {
    const std::size_t grown = must(os::file_size(file.get())) - geometry.extension_offset;
    const std::string now = concat(grown)
                                .append(bytes.substr(0, sizeof(pool::Header)))
                                .append(bytes.substr(geometry.extension_offset,
                                                     std::min(grown, geometry.references_offset)));
    if (std::exchange(seen, now) == now) continue;
    SCOPED_TRACE(++states);
    write_file(folder_ / "copy", contents_of(path_));
    ASSERT_NO_FATAL_FAILURE(expect_sample_pool(folder_ / "copy"));
  } while (tracer.step());
  EXPECT_GE(states, GetParam() == 1 ? 6 : 4);
  EXPECT_EQ(must(pool::inspect(path_)).format, pool::format_version);
}

}  // namespace
}  // namespace pinyard::test
