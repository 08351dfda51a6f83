#include "soak/samples.hpp"

#include <malloc.h>

#include <algorithm>
#include <cstdio>

#include "base/arithmetic.hpp"
#include "base/sanitizers.hpp"
#include "support/usage.hpp"

namespace pinyard::test {
namespace {

struct Gauge {
  const char* name;
  std::size_t (*read)();
  std::size_t slack;  // for what levels off slowly, such as malloc's arenas
  bool disturbed_by_sanitizers;
};

std::size_t heap_in_use() {
  if (under_sanitizer) return 0;
  const struct mallinfo2 heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

constexpr std::array<Gauge, Sample{}.size()> gauges{{
    {"resident bytes", [] { return status_bytes("VmRSS"); }, 2 * MiB, true},
    {"heap bytes", heap_in_use, 128 * KiB, true},
    {"descriptors", descriptor_count, 0, false},
    {"mappings", mapping_count, 8, true},
    {"threads", thread_count, 0, false},
    {"pinned bytes", [] { return status_bytes("VmPin"); }, 0, false},
    {"locked bytes", [] { return status_bytes("VmLck"); }, 0, false},
}};

}  // namespace

Sample take_sample() {
  if (!under_sanitizer) ::malloc_trim(0);
  Sample sample{};
  std::ranges::transform(gauges, sample.begin(), [](const Gauge& gauge) { return gauge.read(); });
  return sample;
}

bool stay_flat(std::span<const Sample> samples) {
  const std::size_t third = samples.size() / 3;
  std::printf("%-16s %12s %12s %16s %16s\n", "", "first", "last", "most in warm-up",
              "least at the end");
  bool flat = true;
  for (std::size_t i = 0; i < gauges.size(); ++i) {
    const auto reading = [i](const Sample& sample) { return sample[i]; };
    const std::size_t early = std::ranges::max(samples.first(third), {}, reading)[i];
    const std::size_t late = std::ranges::min(samples.last(third), {}, reading)[i];
    const bool judged = !under_sanitizer || !gauges[i].disturbed_by_sanitizers;
    const bool grows = judged && late > early + gauges[i].slack;
    const char* verdict = grows ? "GROWS" : "flat";
    std::printf("%-16s %12zu %12zu %16zu %16zu  %s\n", gauges[i].name, samples.front()[i],
                samples.back()[i], early, late, judged ? verdict : "skipped: a sanitizer's own");
    flat = flat && !grows;
  }
  return flat;
}

}  // namespace pinyard::test
