// What caches and pools are promised, without any watcher.
#include <gtest/gtest.h>

#include <atomic>
#include <csignal>
#include <future>
#include <mutex>
#include <vector>

#include "os/mapping.hpp"
#include "support/child.hpp"
#include "support/results.hpp"
#include "support/usage.hpp"
#include "watch/events/events.hpp"
#include "watch/owner.hpp"
#include "watch/watch.hpp"

namespace pinyard::test {
namespace {

using watch::Cover;

Range page_numbers(std::uintptr_t first, std::uintptr_t end) {
  return {first * os::page_size(), end * os::page_size()};
}

class Recorder final : public watch::Listener {
 public:
  void lost(Range pages) noexcept override {
    const std::lock_guard lock{mutex_};
    losses_.push_back(pages);
  }
  void clean_up() noexcept override { ++cleaned_up; }
  std::vector<Range> take() {
    const std::lock_guard lock{mutex_};
    return std::exchange(losses_, {});
  }

  std::atomic<int> cleaned_up{0};

 private:
  std::mutex mutex_;
  std::vector<Range> losses_;
};

Recorder& recorder() {
  static auto* const immortal = new Recorder;
  return *immortal;
}

struct CountingPool final : watch::RangeOwner {
  void pinned(Range pages) noexcept override { bytes += pages.size(); }
  void unpinned(Range pages) noexcept override { bytes -= pages.size(); }
  std::size_t bytes = 0;
};

TEST(Listening, ALossShutsTheGateUntilItIsDelivered) {
  const auto gate = must(watch::subscribe(recorder(), Watch::manual));
  EXPECT_TRUE(gate.is_open());
  pages_lost(static_cast<char*>(page_numbers(3, 4).pointer()) + 1, os::page_size());
  EXPECT_FALSE(gate.is_open());
  EXPECT_TRUE(watch::catch_up(page_numbers(3, 4), Watch::manual));
  EXPECT_TRUE(gate.is_open());
  EXPECT_EQ(recorder().take(), std::vector{page_numbers(3, 5)});
}

TEST(Listening, PagesLostTakesAnyRangeAndWorksInASignalHandler) {
  pages_lost(nullptr, SIZE_MAX);  // before any cache
  ASSERT_OK(watch::subscribe(recorder(), Watch::manual));
  std::signal(SIGUSR1, [](int) { pages_lost(reinterpret_cast<void*>(1), SIZE_MAX); });
  pages_lost(page_numbers(1, 2).pointer(), 0);
  std::raise(SIGUSR1);
  watch::catch_up();
  EXPECT_EQ(recorder().take(), std::vector{page_numbers(0, UINTPTR_MAX / os::page_size())});
}

TEST(Listening, AFullQueueForgetsNothing) {
  ASSERT_OK(watch::subscribe(recorder(), Watch::manual));
  constexpr std::size_t count = 3 * watch::LossQueue::capacity;
  for (std::size_t i = 0; i < count; ++i) pages_lost(page_numbers(2 * i, 0).pointer(), 1);
  watch::catch_up();
  const auto losses = recorder().take();
  ASSERT_EQ(losses.size(), watch::LossQueue::capacity + 1);
  for (std::size_t i = 0; i < count; ++i) {
    ASSERT_TRUE(losses[std::min(i, losses.size() - 1)].contains(page_numbers(2 * i, 2 * i + 1)));
  }
}

TEST(Listening, TheJanitorStartsWithTheFirstMissAndThenWorksAlone) {
  const std::size_t threads = thread_count();
  const auto gate = must(watch::subscribe(recorder(), Watch::manual));
  EXPECT_EQ(thread_count(), threads);
  EXPECT_EQ(watch::cover(page_numbers(1, 2), Watch::manual).cover, Cover::watched);
  pages_lost(page_numbers(1, 2).pointer(), 1);
  EXPECT_TRUE(eventually([] { return recorder().cleaned_up > 0; }));
  EXPECT_TRUE(gate.is_open());
}

TEST(Listening, AnInheritedGateNeverOpensAgain) {
  const auto gate = must(watch::subscribe(recorder(), Watch::automatic));
  const auto strict = must(watch::subscribe(recorder(), Watch::strict));
  EXPECT_FALSE(strict.is_open() || strict.forked());
  EXPECT_TRUE(in_child([&] {
    EXPECT_TRUE(must(watch::subscribe(recorder(), Watch::automatic)).is_open());
    EXPECT_TRUE(gate.forked() && strict.forked() && !gate.is_open());
  }));
  EXPECT_TRUE(gate.is_open());
}

TEST(Owning, APoolLearnsOfItsOwnPartOfEachPin) {
  CountingPool pool;
  ASSERT_OK(watch::own(page_numbers(10, 20), pool));
  EXPECT_FAILS(watch::own(page_numbers(19, 30), pool), Errc::busy);
  EXPECT_EQ(watch::cover(page_numbers(10, 20), Watch::automatic).cover, Cover::owned);
  EXPECT_NE(watch::cover(page_numbers(19, 21), Watch::manual).cover, Cover::owned);

  EXPECT_FALSE(must(watch::pinning(page_numbers(20, 25), Watch::manual)));
  EXPECT_TRUE(must(watch::pinning(page_numbers(18, 25), Watch::manual)));
  EXPECT_EQ(pool.bytes, 2 * os::page_size());
  watch::unpinned(page_numbers(18, 25));
  EXPECT_EQ(pool.bytes, 0U);
}

TEST(Owning, APinThatMustWaitHoldsUpNoOtherPool) {
  struct TrimmedPool final : watch::RangeOwner {
    void pinned(Range /*pages*/) noexcept override { asked = true; }
    void unpinned(Range /*pages*/) noexcept override {}
    bool delays_pins() noexcept override { return trimming; }
    std::atomic<bool> asked{false};
    std::atomic<bool> trimming{true};
  } slow;
  ASSERT_OK(watch::own(page_numbers(10, 20), slow));
  auto waiting = std::async(std::launch::async,
                            [] { return watch::pinning(page_numbers(10, 11), Watch::manual); });
  ASSERT_TRUE(eventually([&] { return slow.asked.load(); }));

  CountingPool other;
  ASSERT_OK(watch::own(page_numbers(30, 40), other));
  EXPECT_TRUE(must(watch::pinning(page_numbers(30, 31), Watch::manual)));
  watch::disown(page_numbers(30, 40));
  EXPECT_EQ(waiting.wait_for(std::chrono::milliseconds{10}), std::future_status::timeout);
  slow.trimming = false;
  EXPECT_TRUE(must(waiting.get()));
}

TEST(Owning, APinThatOutlivesItsPoolDoesNotFreeTheNextPoolsPages) {
  ASSERT_OK(watch::subscribe(recorder(), Watch::automatic));
  const Range pages = page_numbers(10, 20);
  CountingPool first;
  CountingPool second;
  ASSERT_OK(watch::own(pages, first));
  ASSERT_TRUE(must(watch::pinning(pages, Watch::manual)));
  watch::disown(pages);
  EXPECT_EQ(first.bytes, 0U);
  EXPECT_TRUE(eventually([] { return recorder().cleaned_up > 0; }));
  EXPECT_EQ(recorder().take(), std::vector{pages});

  ASSERT_OK(watch::own(pages, second));
  ASSERT_TRUE(must(watch::pinning(pages, Watch::manual)));
  watch::unpinned(pages);
  EXPECT_EQ(second.bytes, pages.size());
  watch::unpinned(pages);
  EXPECT_EQ(second.bytes, 0U);
  EXPECT_EQ(first.bytes, 0U);
}

}  // namespace
}  // namespace pinyard::test
