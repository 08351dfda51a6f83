// soak SECONDS: three processes register, allocate and share from several threads each, checking
// every byte. Two of them are killed and forked anew all the time. The third keeps its pool, caches
// and endpoints throughout, and what it uses between rounds must stay flat.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <optional>
#include <thread>

#include "base/arithmetic.hpp"
#include "base/deadline.hpp"
#include "base/sanitizers.hpp"
#include "os/mapping.hpp"
#include "soak/activity.hpp"
#include "soak/samples.hpp"
#include "support/child.hpp"
#include "support/restrictions.hpp"

namespace pinyard::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::size_t fewest_rounds = 6;
constexpr unsigned kills_in_round = 6;
constexpr std::uint64_t fewest_steps_in_round = 100;

class Party {
 public:
  explicit Party(const Process& process) : process_{process} {
    for (auto& each : make_registering(process)) activities_.push_back(std::move(each));
    activities_.push_back(make_allocating(process));
    activities_.push_back(make_sharing(process));
  }

  // Each activity gets a new thread, until the result ends.
  std::vector<std::jthread> start(Random& seeds) {
    std::vector<std::jthread> threads;
    threads.reserve(activities_.size());
    for (const auto& activity : activities_) {
      threads.emplace_back([this, &activity, seed = seeds()](const std::stop_token& stop) {
        Random random{seed};
        for (std::uint64_t step = 0; step < fewest_steps_in_round || !stop.stop_requested();
             ++step) {
          activity->step(random);
          ++process_.tally.steps[process_.rank];
          if (random() % 4 == 0) std::this_thread::sleep_for(200us);  // lets the others in
        }
      });
    }
    return threads;
  }

  void rest() {
    for (const auto& activity : activities_) activity->rest();
  }

 private:
  Process process_;
  std::vector<std::unique_ptr<Activity>> activities_;
};

class Soak {
 public:
  const Tally& tally() const { return tally_; }

  void run_round() {
    ::alarm(120);  // a hang ends the soak
    {
      const auto threads = party_.start(random_);
      std::array<std::optional<Child>, rank_count> victims;
      for (unsigned kill = 0; kill < kills_in_round; ++kill) {
        const unsigned rank = 1 + kill % (rank_count - 1);
        end(victims[rank]);
        tally_.steps[rank] = 0;
        victims[rank].emplace([&](Link&) { live_until_killed(rank); });
        let_work(rank);
      }
      for (auto& victim : victims) end(victim);
    }
    // On a thread that ends, since malloc counts what a live one has cached as in use.
    std::jthread{[this] { party_.rest(); }}.join();
    pool_.reclaim({.tickets = true}).value();
    pool_.check().value();
    require(pool_.stats().used == 0, "the pool has lost blocks");
    require(pool_.stats().members == 1, "a dead member counts as live");
    pool_.trim().value();
  }

 private:
  void live_until_killed(unsigned rank) {
    require(!worked(pool_.allocate(1), {Errc::forked}), "an inherited pool works");
    Pool own = Pool::attach(descriptor_).value();
    Party party{{rank, own, tally_}};
    const auto threads = party.start(random_);
    for (;;) ::pause();
  }

  void let_work(unsigned rank) {
    if (random_() % 4 == 0) {  // some die while they start
      return std::this_thread::sleep_for(random_() % 4000 * 1us);
    }
    const std::uint64_t goal = random_() % 1000;
    // A sanitizer's own locks may stay held in a forked child.
    const Deadline patience{under_sanitizer ? 1s : 60s};
    while (tally_.steps[rank] < goal && !patience.passed()) std::this_thread::sleep_for(1ms);
    require(under_sanitizer || tally_.steps[rank] >= goal, "a forked process is stuck");
  }

  void end(std::optional<Child>& victim) {
    if (!victim) return;
    ::kill(victim->pid(), SIGKILL);
    require(victim->wait() == SIGKILL, "a forked process failed before it was killed");
    victim.reset();
    tally_.add(Count::kills);
  }

  os::Descriptor tally_file_ = os::sealed_memfd("tally", sizeof(Tally)).value();
  os::Mapping tally_page_ =
      os::Mapping::create({.size = sizeof(Tally), .fd = tally_file_.get()}).value();
  Tally& tally_ = *new (tally_page_.data()) Tally{};
  Pool pool_ = Pool::create({.size = 32 * MiB, .shared = true}).value();
  Wire descriptor_ = pool_.descriptor();
  Party party_{{0, pool_, tally_}};
  Random random_{1};
};

std::chrono::microseconds processor_time() {
  std::chrono::microseconds sum{};
  for (const auto whose : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
    rusage usage{};
    ::getrusage(whose, &usage);
    for (const timeval& time : {usage.ru_utime, usage.ru_stime}) {
      sum += time.tv_sec * 1s + time.tv_usec * 1us;
    }
  }
  return sum;
}

bool did_everything(const Tally& tally) {
  bool all = true;
  for (std::size_t i = 0; i < count_names.size(); ++i) {
    const bool denied = (static_cast<Count>(i) == Count::fixed_reads && !can_use_io_uring()) ||
                        static_cast<Count>(i) == Count::by_cma;  // as under Yama
    const std::size_t count = tally.counts[i];
    const char* remark = denied ? "  skipped: denied here" : "  NEVER HAPPENED";
    std::printf("%-24s %12zu%s\n", count_names[i], count, count == 0 ? remark : "");
    all = all && (count != 0 || denied);
  }
  return all;
}

bool soak_for(std::chrono::seconds duration) {
  limit_memlock(8 * MiB);  // some kernels do not count what root pins
  Soak soak;
  std::vector<Sample> samples(fewest_rounds + 50 * duration.count());  // resident from the start
  std::size_t rounds = 0;
  const auto start = Clock::now();
  while (rounds < fewest_rounds || Clock::now() < start + duration) {
    soak.run_round();
    // The endpoints notice the last deaths meanwhile. On average the soak takes one core at most.
    std::this_thread::sleep_until(std::max(Clock::now() + 20ms, start + processor_time()));
    samples.at(rounds++) = take_sample();
  }
  std::printf("%zu rounds in %.1Lf s, with %.1Lf s of processor time\n\n", rounds,
              (Clock::now() - start) / 1.0s, processor_time() / 1.0s);
  const bool thorough = did_everything(soak.tally());
  std::puts("");
  return stay_flat(std::span{samples}.first(rounds)) && thorough;
}

}  // namespace
}  // namespace pinyard::test

int main(int argc, char** argv) {
  const long seconds = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (seconds < 1 || seconds > 86400) {
    std::fputs("usage: soak SECONDS, from 1 to 86400\n", stderr);
    return 2;
  }
  return pinyard::test::soak_for(std::chrono::seconds{seconds}) ? 0 : 1;
}
