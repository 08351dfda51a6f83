// Pools in files, sound and unsound.
#include <filesystem>
#include <random>
#include <thread>

#include "base/wire.hpp"
#include "pool/fixtures.hpp"
#include "pool/inspect.hpp"
#include "pool/member/pool_lock.hpp"
#include "pool/sample_file.hpp"
#include "support/files.hpp"

namespace pinyard::test {
namespace {

// The fixture is one small slab pool, and files of other shapes must keep opening too.
TEST(PoolFormat, TablesLieWhereTheFirstReleasePutThem) {
  using Places = std::array<std::size_t, 4>;  // a unit's size; the records, the words, the extent
  const auto places = [](std::size_t capacity, Heap heap) {
    const pool::Geometry made{capacity, heap};
    return Places{made.bytes(1), made.records_offset, made.words_offsets[0], made.extent_offset};
  };
  EXPECT_EQ(places(MiB, Heap::range), (Places{64, 0x43000, 0xa3000, 0xd0000}));
  EXPECT_EQ(places(100 * MiB, Heap::bump), (Places{128, 0x6de000, 0x199e000, 0x2000000}));
  EXPECT_EQ(places(64 * GiB, Heap::range), (Places{4096, 0x9a1000, 0x189a1000, 0x20a00000}));
  EXPECT_EQ(places(GiB, Heap::slab), (Places{4096, 0x9a1000, 0xfa1000, 0xa200000}));
  EXPECT_EQ(places(4096 * GiB, Heap::slab), (Places{4096, 0x9a1000, 0x6009a1000, 0x9800a00000}));
}

class PoolFile : public testing::Test {
 protected:
  PoolFile() { write_sample_pool(path_); }

  void expect_refusal(const std::string& bytes, Errc code, std::string_view words) {
    write_file(path_, bytes);
    EXPECT_FAILS(Pool::open(path_), code, words);
    EXPECT_FAILS(pool::check_file(path_), code, words);
    EXPECT_TRUE(contents_of(path_) == bytes) << "the file was changed";
  }

  TempFolder folder_;
  std::string path_ = folder_ / "sample.pool";
  pool::Geometry geometry_{256 * KiB, Heap::slab};
};

TEST_F(PoolFile, KeepsWhatWasSentOrGivenAfterEveryMemberHasDied) { expect_sample_pool(path_); }

TEST_F(PoolFile, InACopyEveryMemberIsDeadAndTheLockIsFree) {
  Pool original = must(Pool::open(path_));
  const Receiver receiver = must(original.receiver("sample"));
  pool::PoolLock lock{core_of(original).membership()};
  must(lock.acquire());
  std::filesystem::copy_file(path_, folder_ / "copy");
  // A thread that holds a pool's lock is taken to be in a signal handler, and closes nothing.
  std::thread{[&] { expect_sample_pool(folder_ / "copy"); }}.join();
}

TEST_F(PoolFile, IsFoundByItsDescriptorUntilAnotherTakesItsPath) {
  std::vector<std::byte> descriptor;
  {
    const Pool pool = must(Pool::open(path_));
    descriptor.assign(pool.descriptor().begin(), pool.descriptor().end());
  }
  EXPECT_OK(Pool::attach(descriptor));
  EXPECT_FAILS(Pool::create({.size = MiB, .path = path_}), Errc::busy);
  std::filesystem::remove(path_);
  EXPECT_FAILS(Pool::attach(descriptor), Errc::gone, "sample.pool");
  write_sample_pool(path_);
  EXPECT_FAILS(Pool::attach(descriptor), Errc::gone, "another");
}

TEST_F(PoolFile, IsRefusedIfTruncatedZeroedOrNewer) {
  const std::string sound = contents_of(path_);
  expect_refusal("", Errc::corrupt, "empty");
  for (const std::size_t size : {20UL, 4096UL, sound.size() / 2, geometry_.file_size() - 1}) {
    expect_refusal(sound.substr(0, size), Errc::corrupt, "truncated");
  }
  expect_refusal(std::string(sound.size(), '\0'), Errc::corrupt, "not a pool");
  expect_refusal(sound.substr(0, 64) + std::string(sound.size() - 64, '\0'), Errc::corrupt, "span");
  std::string newer = sound;
  newer[offsetof(pool::Identity, version)] = 4;
  expect_refusal(newer, Errc::unsupported, "version 4");
  EXPECT_FAILS(Pool::open(folder_.path()), Errc::invalid);
  EXPECT_FALSE(Pool::open(folder_ / "missing"));
}

TEST_F(PoolFile, IsRefusedIfItClaimsMoreThanTheLargestSize) {
  std::string bytes = contents_of(path_);
  pool::Identity identity{};
  std::memcpy(&identity, bytes.data(), sizeof identity);
  identity.capacity = pool::largest_pool + 4096;
  identity.checksum =
      checksum(std::as_bytes(std::span{&identity, 1}).first(offsetof(pool::Identity, checksum)));
  std::memcpy(bytes.data(), &identity, sizeof identity);
  expect_refusal(bytes, Errc::corrupt, "header");
}

TEST_F(PoolFile, CutUnderAMemberFailsItsCheck) {
  const Pool pool = must(Pool::open(path_));
  std::filesystem::resize_file(path_, geometry_.records_offset);
  EXPECT_FAILS(pool.check(), Errc::corrupt, "truncated");
}

TEST_F(PoolFile, IsRefusedIfAnyTableIsScribbledOn) {
  must(must(Pool::open(path_)).check());  // frees the lock, under which the index may be stale
  const std::string sound = contents_of(path_);
  for (const std::size_t offset :
       {offsetof(pool::Identity, capacity), offsetof(pool::Header, members_used),
        offsetof(pool::Header, bins), offsetof(pool::Header, partial_slabs), sizeof(pool::Header),
        geometry_.members_offset + sizeof(pool::Member), geometry_.channels_offset,
        geometry_.channels_offset + offsetof(pool::Channel, head),
        geometry_.channels_offset + offsetof(pool::Channel, cells), geometry_.records_offset,
        geometry_.words_offsets[2]}) {
    SCOPED_TRACE(offset);
    expect_refusal(std::string{sound}.replace(offset, 8, "\xa5\xa5\xa5\xa5\xa5\xa5\xa5\xa5"),
                   Errc::corrupt, "overwritten");
  }
}

TEST_F(PoolFile, IsRefusedIfACloneLostItsBlockOrItsLinkThoughAMemberDiedWithTheLock) {
  std::ptrdiff_t word = 0;
  std::size_t links = 0;
  {
    Pool pool = must(Pool::open(path_));
    const Block original = must(pool.allocate(3000));
    const pool::Metadata& metadata = core_of(pool).metadata();
    pool::StateWord* const state = metadata.locate(offset_in(pool, original))->state;
    word = reinterpret_cast<std::byte*>(state) - metadata.base();
    Block clone = must(original.clone());
    must(clone.give());
    links = metadata.references().size_bytes();
  }
  std::string bytes = contents_of(path_);
  bytes[offsetof(pool::Header, lock)] = 1;
  write_file(path_, bytes);
  EXPECT_OK(pool::check_file(path_));
  const auto zeroed = [&](std::size_t offset, std::size_t size) {
    return std::string{bytes}.replace(offset, size, size, '\0');
  };
  expect_refusal(zeroed(word, sizeof(pool::StateWord)), Errc::corrupt, "leads to no cloned block");
  expect_refusal(zeroed(geometry_.extension_offset + geometry_.references_offset, links),
                 Errc::corrupt, "no reference leads");
}

// Whatever is read from the pool is input: a stray write may cost blocks, but no crash and no hang.
TEST(ScribbledPool, GivesErrorsToItsLiveMembers) {
  std::mt19937_64 random{1};
  int noticed = 0;
  for (int round = 0; round < (under_sanitizer ? 200 : 1000); ++round) {
    Pool pool = shared_pool(512 * KiB, round % 2 == 0 ? Heap::slab : Heap::range);
    Sender sender = must(pool.sender("a"));
    Receiver receiver = must(pool.receiver("a"));
    std::array<Block, 12> blocks;
    const auto work = [&] {
      for (Block& block : blocks) {
        block = pool.allocate(1 + random() % (64 << random() % 11)).value_or(Block{});
        if (random() % 4 == 0) std::ignore = sender.send(block, no_wait);
        if (random() % 4 == 0) std::ignore = block.resize(1 + random() % 9000);
        if (random() % 4 == 0) std::ignore = pool.take(block.give().value_or(Ticket{}));
      }
    };
    work();

    const pool::Metadata& metadata = core_of(pool).metadata();
    auto* const words = reinterpret_cast<std::uint32_t*>(metadata.base());
    for (std::size_t index = 16; index < metadata.geometry().metadata_size / 4; ++index) {
      if (words[index] == 0 || random() % 64 != 0) continue;
      words[index] = static_cast<std::uint32_t>(random() % 2 == 0 ? random() : random() % 128);
    }
    noticed += pool.check() ? 0 : 1;
    work();
    for (int most = 20; most > 0; --most) std::ignore = receiver.receive(no_wait);
    std::ignore = pool.reclaim({.tickets = true});
    std::ignore = pool.trim();
    std::ignore = pool.allocate(pool.stats().capacity);
  }
  EXPECT_GT(noticed, 100);
}

}  // namespace
}  // namespace pinyard::test
