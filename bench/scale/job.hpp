// A job runs once, at the size that the program's first argument gives, and reports its time for
// each item. So the figures of two sizes are equal where the cost is linear.
#pragma once

#include <benchmark/benchmark.h>

#include <chrono>
#include <cstddef>

namespace bench {

class Job {
 public:
  Job(benchmark::State& state, std::size_t times) : state_(state), times_(times) {}

  // How many times the usual size this run has.
  [[nodiscard]] std::size_t times() const { return times_; }

  template <class Work>
  void time(std::size_t items, Work work) {
    const auto before = static_cast<double>(resident_bytes());
    for (auto _ : state_) {
      const auto start = std::chrono::steady_clock::now();
      work();
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;
      state_.SetIterationTime(spent.count() / static_cast<double>(items));
    }
    state_.counters["bytes"] =
        (static_cast<double>(resident_bytes()) - before) / static_cast<double>(items);
  }

  template <class Step>
  void time_each(std::size_t items, Step step) {
    time(items, [&] {
      for (std::size_t item = 0; item < items; ++item) step(item);
    });
  }

  void expect(bool met, const char* otherwise) {
    if (!met) state_.SkipWithError(otherwise);
  }

 private:
  static std::size_t resident_bytes();

  benchmark::State& state_;
  std::size_t times_;
};

void add_job(const char* name, void (*run)(Job&));

void add_region_jobs();
void add_export_jobs();
void add_pool_jobs();

}  // namespace bench
