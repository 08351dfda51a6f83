// Kills a member after each instruction that changes the pool, in the operations that are too long
// or too changeable to replay as each_instruction_test.cpp does. A kill at any other instruction
// leaves the same bytes as one of these.
#include <map>

#include <pinyard/process.hpp>

#include "pool/alloc/clone.hpp"
#include "pool/fixtures.hpp"
#include "pool/tracer.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t small_block = KiB;
constexpr std::size_t large_block = 20 * KiB;

// The tickets of the survivor's blocks and references, for the dying member to take.
struct Gifts {
  Ticket in_a_full_slab;
  Ticket shared_with_survivor;
  Ticket last_reference;
};

struct Doomed {
  Pool pool;
  Gifts gifts;
  Block plain = must(pool.take(gifts.in_a_full_slab));
  Block shared = must(pool.take(gifts.shared_with_survivor));
  Block sole = must(pool.take(gifts.last_reference));
  Block own = must(pool.allocate(2 * small_block));
  Sender sender = must(pool.sender("out"));
  Block result = {};
  Pool second = {};
};

struct Deed {
  const char* name;
  void (*run)(Doomed&);
  void (*prepare)(Doomed&) = [](Doomed&) {};
};

void PrintTo(const Deed& deed, std::ostream* out) { *out << deed.name; }

void leave_no_long_free_range(Doomed& doomed) {
  const pool::Metadata& metadata = core_of(doomed.pool).metadata();
  while (pool::Spans{metadata}.longest_free() >= 16) must(doomed.pool.allocate(32 * KiB)).release();
}

// Only the idle slab of the survivor makes room for this.
void take_the_slabs_of_another(Doomed& doomed) {
  doomed.result = must(doomed.pool.allocate(64 * KiB));
  ASSERT_EQ(core_of(doomed.pool).metadata().slots()[0].closed, pool::slot_revoked);
}

void leave_dead_references(Doomed& doomed) {
  Pool dead = attach_to(doomed.pool);
  const Block original = must(dead.allocate(large_block));
  must(original.clone()).release();
  must(dead.take(must(must(doomed.shared.clone()).give()))).release();
}

const std::array deeds{
    Deed{"first_clone", [](Doomed& d) { d.result = must(d.own.clone()); }},
    Deed{"further_clone", [](Doomed& d) { d.result = must(d.shared.clone()); }},
    Deed{"end_a_reference", [](Doomed& d) { d.shared.reset(); }},
    Deed{"end_the_last_reference", [](Doomed& d) { d.sole.reset(); }},
    Deed{"resize_the_last_reference", [](Doomed& d) { must(d.sole.resize(large_block / 2)); }},
    Deed{"send_a_reference", [](Doomed& d) { must(d.sender.send(d.shared, no_wait)); }},
    Deed{"give_and_take_a_reference",
         [](Doomed& d) { d.result = must(d.pool.take(must(d.shared.give()))); }},
    Deed{"reclaim_references", [](Doomed& d) { must(d.pool.reclaim()); }, leave_dead_references},
    Deed{"retain_a_span",
         [](Doomed& d) {
           must(pool::retain_for_borrowers(core_of(d.pool),
                                           Range::of(offset_in(d.pool, d.own), 64)));
         }},
    Deed{"free_in_a_slab_of_no_thread", [](Doomed& d) { d.plain.reset(); }},
    Deed{"take_a_partial_slab", [](Doomed& d) { d.result = must(d.pool.allocate(small_block)); },
         [](Doomed& d) { d.plain.reset(); }},
    Deed{"take_the_slabs_of_another", take_the_slabs_of_another, leave_no_long_free_range},
    Deed{"trim", [](Doomed& d) { must(d.pool.trim()); }},
    Deed{"attach", [](Doomed& d) { d.second = attach_to(d.pool); }},
    Deed{"leave", [](Doomed& d) { d.second.reset(); },
         [](Doomed& d) { must((d.second = attach_to(d.pool)).allocate(64)); }},
};

class Round {
 public:
  explicit Round(const Deed& deed)
      : doomed_{[&](Link&) {
          Doomed doomed{attach_to(pool_), gifts_};
          deed.prepare(doomed);
          ASSERT_TRUE(consent_to_tracing());
          pause_for_tracer();
          deed.run(doomed);
          pause_for_tracer();
        }} {}

  // False if the operation ends first.
  bool run_until_write(std::size_t number) {
    std::vector<std::string> seen;
    const std::vector<std::string_view> tables = written_parts();
    seen.assign(tables.begin(), tables.end());
    while (number > 0) {
      if (!tracer_.step()) return false;
      if (std::ranges::equal(tables, seen)) continue;
      seen.assign(tables.begin(), tables.end());
      --number;
    }
    return true;
  }

  // A full pool reclaims by itself, reading only the dead member's cards.
  void kill_and_check() {
    doomed_.kill();
    must(pool_.check());
    while (auto block = pool_.allocate(small_block)) keep(std::move(*block));
    must(pool_.check());
    EXPECT_EQ(must(pool_.reclaim()), 0U);
    Receiver receiver = must(pool_.receiver("out", {.senders = 1}));
    if (const auto sent = receiver.receive(no_wait)) {
      EXPECT_EQ(offset_in(pool_, *sent), offset_in(pool_, shared_));
    }
    EXPECT_FAILS(receiver.receive(no_wait), Errc::gone);
    must(pool_.reclaim({.tickets = true}));
    EXPECT_EQ(stamp_of(shared_), 7U);
    EXPECT_OK(shared_.resize(large_block)) << "no other reference is left";
    for (const auto& [offset, block] : kept_) EXPECT_EQ(stamp_of(block), offset);
    EXPECT_EQ(pool_.stats().used, pool_.stats().capacity);
    kept_.clear();
    shared_.reset();
    EXPECT_TRUE(is_whole(pool_));
  }

 private:
  std::vector<std::string_view> written_parts() {
    const pool::Metadata& metadata = core_of(pool_).metadata();
    const pool::Geometry& geometry = metadata.geometry();
    const auto part = [&](std::size_t offset, std::size_t size) {
      return std::string_view{reinterpret_cast<const char*>(metadata.base()) + offset, size};
    };
    return {
        part(0, geometry.members_offset + 8 * sizeof(pool::Member)),
        part(geometry.channels_offset, sizeof(pool::Channel)),
        part(geometry.records_offset, geometry.metadata_size - geometry.records_offset),
        part(geometry.extension_offset, geometry.references_offset + 16 * sizeof(pool::Reference))};
  }

  void keep(Block block) {
    const std::size_t offset = offset_in(pool_, block);
    stamp(block, offset);
    EXPECT_TRUE(kept_.try_emplace(offset, std::move(block)).second) << "held twice";
  }

  Gifts set_the_stage() {
    Gifts gifts{must(must(pool_.allocate(small_block)).give()), must(must(shared_.clone()).give()),
                must(must(must(pool_.allocate(large_block, 8 * KiB)).clone()).give())};
    for (int count = 0; count < 3; ++count) keep(must(pool_.allocate(small_block)));
    must(pool_.trim());              // Their slab now has no owner.
    must(pool_.allocate(64 * KiB));  // leaves an idle slab
    return gifts;
  }

  Pool pool_ = shared_pool(256 * KiB, Heap::slab);
  std::map<std::size_t, Block> kept_;
  Block shared_ = stamped(pool_, 7, large_block);
  Gifts gifts_ = set_the_stage();
  Child doomed_;
  Tracer tracer_{doomed_.pid()};
};

class EachWrite : public testing::TestWithParam<Deed> {};
INSTANTIATE_TEST_SUITE_P(Kill, EachWrite, testing::ValuesIn(deeds),
                         [](const auto& each) { return each.param.name; });

TEST_P(EachWrite, LosesNothing) {
  if (const char* const reason = why_no_tracing()) GTEST_SKIP() << reason;
  must(configure("pool.socket=false"));
  std::size_t writes = 0;
  for (bool more = true; more; ++writes) {
    SCOPED_TRACE(testing::Message() << "killed after " << writes << " writes");
    Round round{GetParam()};
    more = round.run_until_write(writes);
    round.kill_and_check();
    ASSERT_FALSE(HasFailure());
  }
  EXPECT_GT(writes, 2U);
  std::printf("%zu kills\n", writes);
}

}  // namespace
}  // namespace pinyard::test
