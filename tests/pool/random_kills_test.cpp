#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include "os/mapping.hpp"
#include "pool/fixtures.hpp"

namespace pinyard::test {
namespace {

constexpr std::size_t most_kills = under_sanitizer ? 100 : 1000;

// What the workers tell the test, in memory that outlives them.
struct Scoreboard {
  std::array<std::atomic<std::uint32_t>, most_kills + 2> sends_finished;  // by worker
  std::atomic<std::uint32_t> faults;
  std::atomic<std::uint64_t> last_job;
  std::array<std::atomic<std::uint64_t>, 1 << 16> jobs_taken;  // the latest, by its low bits
  std::atomic<std::uint64_t> jobs_done;
};

// Does everything that a member can, at random, until it is killed.
class Worker {
 public:
  Worker(Pool pool, Scoreboard& scores, std::uint32_t id)
      : pool_{std::move(pool)}, scores_{scores}, id_{id}, random_{id} {}

  [[noreturn]] void run() {
    for (;;) {
      Block& block = blocks_[random_() % blocks_.size()];
      if (!block) {
        obtain(block);
      } else if (stamp_of(block) != mark(block)) {
        ++scores_.faults;  // Somebody else holds it too.
        block.release();
      } else {
        dispose(block);
      }
      if (random_() % 8 == 0) use_a_frame();
      if (random_() % 512 == 0) tolerate(random_() % 4 == 0 ? pool_.trim() : pool_.reclaim());
    }
  }

 private:
  std::uint64_t mark(const Block& block) const {
    return ~(std::uint64_t{id_} << 32 | (&block - blocks_.data()));
  }
  std::size_t any_size() { return 8 + random_() % (std::size_t{64} << random_() % 16); }

  template <class T>
  bool tolerate(const Result<T>& result) {
    if (result) return true;
    const Errc code = result.error().code();
    if (code != Errc::exhausted && code != Errc::timed_out && code != Errc::busy &&
        code != Errc::gone) {
      std::fprintf(stderr, "%s\n", result.error().message().data());
      ++scores_.faults;
    }
    return false;
  }

  void keep(Block& place, Result<Block> block) {
    if (!tolerate(block)) return;
    place = std::move(*block);
    stamp(place, mark(place));
  }

  void obtain(Block& block) {
    if (random_() % 4 != 0) return keep(block, pool_.allocate(any_size()));
    if (random_() % 2 == 0) return take_job(block);
    if (from_peers_) return keep(block, from_peers_.receive(no_wait));
    if (random_() % 16 == 0) from_peers_ = pool_.receiver("peers").value_or(Receiver{});
  }

  void take_job(Block& place) {
    Result<Block> job = from_jobs_.receive(no_wait);
    if (job && !*job) return;
    if (job) {
      const std::uint64_t number = stamp_of(*job);
      // A block that was freed too early bears its next holder's mark.
      const bool is_fresh =
          number <= scores_.last_job &&
          scores_.jobs_taken[number % scores_.jobs_taken.size()].exchange(number) != number;
      ++scores_.jobs_done;
      if (!is_fresh) ++scores_.faults;
    }
    keep(place, std::move(job));
  }

  // Frames have holders in several members, so their stamp follows from their size alone.
  void use_a_frame() {
    Block& frame = frames_[random_() % frames_.size()];
    if (!frame) {
      const bool is_new = random_() % 2 == 0;
      Result<Block> block = is_new ? pool_.allocate(any_size(), 0, std::chrono::microseconds{50})
                                   : from_frames_.receive(no_wait);
      if (tolerate(block)) frame = std::move(*block);
      if (frame && is_new) stamp(frame, frame.buffer().size() << 40);
    } else if (stamp_of(frame) != frame.buffer().size() << 40) {
      ++scores_.faults;  // It was freed under its holders.
    } else if (random_() % 2 == 0) {
      Block clone = must(frame.clone());
      must(to_frames_.send(clone, no_wait));
    } else {
      frame.reset();
    }
  }

  void offer_job(Block& block) {
    if (random_() % 8 == 0) must(to_jobs_.send_empty(no_wait));
    stamp(block, ++scores_.last_job);
    must(to_jobs_.send(block, no_wait));
  }

  void dispose(Block& block) {
    if (random_() % 8 == 0) return offer_job(block);
    switch (random_() % 8) {
      case 0: return report(block);
      case 1: tolerate(to_peers_.send(block, no_wait)); return;
      case 2: return keep(block, pool_.take(must(block.give())));
      case 3: return keep(block, pool_.adopt(block.release().address()));
      case 4:
        if (block.buffer().size() < 64 * KiB) tolerate(block.resize(any_size()));
        return;
      default: block.reset();
    }
  }

  void report(Block& block) {
    stamp(block, std::uint64_t{id_} << 32 | scores_.sends_finished[id_]);
    if (tolerate(to_test_.send(block, no_wait))) ++scores_.sends_finished[id_];
    block.reset();
  }

  Pool pool_;
  Scoreboard& scores_;
  std::uint32_t id_;
  std::mt19937_64 random_;
  Sender to_test_ = must(pool_.sender("test"));
  Sender to_peers_ = must(pool_.sender("peers"));
  Receiver from_peers_;
  Sender to_jobs_ = must(pool_.sender("jobs", {2 + id_ % 3, WhenFull::drop_oldest}));
  Receiver from_jobs_ = must(pool_.receiver("jobs", {.shared = true}));
  Sender to_frames_ = must(pool_.sender("frames", {8, WhenFull::drop_oldest}));
  Receiver from_frames_ = must(pool_.receiver("frames", {.shared = true}));
  std::array<Block, 8> frames_;
  std::array<Block, 64> blocks_;
};

class RandomKills : public testing::TestWithParam<Heap> {};
INSTANTIATE_TEST_SUITE_P(Kill, RandomKills, testing::Values(Heap::slab, Heap::range), heap_name);

TEST_P(RandomKills, LoseNothing) {
  const auto board_file = must(os::sealed_memfd("scores", sizeof(Scoreboard)));
  const auto board =
      must(os::Mapping::create({.size = sizeof(Scoreboard), .fd = board_file.get()}));
  Scoreboard& scores = *new (board.data()) Scoreboard{};

  // Small enough that it is often full, and its members take each other's slabs.
  Pool pool = shared_pool(24 * MiB, GetParam());
  Receiver receiver = must(pool.receiver("test"));
  const std::size_t kills = GetParam() == Heap::slab ? most_kills : most_kills / 4;
  std::vector<std::uint32_t> received(kills + 2);
  const auto drain = [&] {
    for (int most = 2048; most > 0; --most) {
      const auto block = receiver.receive(no_wait);
      if (!block && block.error().code() != Errc::corrupt) return;
      ASSERT_OK(block);
      const std::uint64_t number = stamp_of(*block);
      ASSERT_LT(number >> 32, received.size());
      ASSERT_EQ(number & UINT32_MAX, received[number >> 32]++) << "lost, repeated or overtaken";
    }
  };

  std::mt19937 random{1};
  std::array<std::optional<Child>, 2> workers;
  for (std::uint32_t id = 0; id < received.size(); ++id) {
    Child& worker = workers[id < 2 ? id : random() % 2].emplace([&](Link& link) {
      if (id % 8 == 0) link.signal();  // Some die while they join.
      Worker own{attach_to(pool), scores, id};
      link.signal();
      own.run();
    });
    worker.link().await();
    std::this_thread::sleep_for(std::chrono::microseconds{random() % 1000});
    ASSERT_NO_FATAL_FAILURE(drain());
    if (id % 8 == 1) must(pool.check());
  }
  for (auto& worker : workers) {
    ::kill(worker->pid(), SIGKILL);
    EXPECT_EQ(worker->wait(), SIGKILL);
  }

  ASSERT_OK(pool.reclaim({.tickets = true}));
  ASSERT_NO_FATAL_FAILURE(drain());
  for (std::size_t id = 0; id < received.size(); ++id) {
    EXPECT_LE(received[id] - scores.sends_finished[id], 1U) << "only its last send is in doubt";
  }
  EXPECT_GT(std::ranges::count_if(received, std::identity{}), kills / 4)
      << "the workers hardly ran";
  for (const char* const channel : {"peers", "frames"}) {
    for (Receiver left = must(pool.receiver(channel)); left.receive(no_wait);) {
    }
  }
  Receiver jobs = must(pool.receiver("jobs"));
  while (jobs.receive(no_wait)) {
  }
  EXPECT_TRUE(scores.jobs_done != 0 && jobs.dropped() != 0);
  EXPECT_EQ(scores.faults, 0U);
  EXPECT_EQ(pool.stats().members, 1U);
  EXPECT_TRUE(is_whole(pool));
}

}  // namespace
}  // namespace pinyard::test
