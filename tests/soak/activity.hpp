// What each process of the soak does. A wrong byte or an unforeseen Error throws.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <memory>
#include <random>
#include <stdexcept>

#include <pinyard/pool.hpp>

namespace pinyard::test {

// Rank 0 is the process that is measured. The others are killed and replaced.
inline constexpr unsigned rank_count = 3;

enum class Count {
  fixed_reads,
  locks,
  allocations,
  clones,
  deliveries,
  trims,
  loans,
  connections,
  by_mapped,
  by_cma,
  by_relay,
  views,
  writes,
  owners_gone,
  kills,
};

inline constexpr std::array count_names{"reads through io_uring",
                                        "mlock acquires",
                                        "allocations",
                                        "clones",
                                        "blocks received",
                                        "trims",
                                        "loans",
                                        "connections",
                                        "reads by mapped",
                                        "reads by cma",
                                        "reads by relay",
                                        "views",
                                        "writes",
                                        "dead owners met",
                                        "kills"};

// In memory that all the processes share.
struct Tally {
  void add(Count count) { ++counts[static_cast<std::size_t>(count)]; }

  std::array<std::atomic<std::uint64_t>, count_names.size()> counts;
  std::array<std::atomic<std::uint64_t>, rank_count> steps;
};

struct Process {
  unsigned rank;
  Pool& pool;
  Tally& tally;
};

using Random = std::mt19937_64;

// One thread at a time.
class Activity {
 public:
  virtual ~Activity() = default;
  virtual void step(Random& random) = 0;
  // Before a sample, while nothing else runs: lets go of all but what it keeps for the whole soak.
  virtual void rest() = 0;
};

// Two, which use the same caches.
std::array<std::unique_ptr<Activity>, 2> make_registering(const Process& process);
std::unique_ptr<Activity> make_allocating(const Process& process);
std::unique_ptr<Activity> make_sharing(const Process& process);

bool can_use_io_uring();

inline void require(bool condition, const char* otherwise) {
  if (!condition) throw std::runtime_error{otherwise};
}

// False for one of the `foreseen` failures.
template <class T>
bool worked(const Result<T>& result, std::initializer_list<Errc> foreseen) {
  if (result) return true;
  if (std::ranges::count(foreseen, result.error().code()) == 0) {
    throw BadResultAccess{result.error()};
  }
  return false;
}

// From 16 bytes up, with small sizes the likeliest.
inline std::size_t size_below(std::size_t limit, Random& random) {
  const std::size_t scale = limit >> random() % 10;
  return 16 + random() % (scale - 16);
}

}  // namespace pinyard::test
