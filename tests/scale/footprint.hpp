// What a job adds to this process.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>

#include "support/usage.hpp"

namespace pinyard::test {

class Footprint {
 public:
  // Memory may grow with the items, and descriptors and mappings not at all.
  void expect_at_most(std::size_t bytes_each, std::size_t count, const char* items) const {
    const std::size_t bytes = std::max(resident(), bytes_) - bytes_;
    std::printf("%.1f bytes for each of %zu %s\n",
                static_cast<double>(bytes) / static_cast<double>(count), count, items);
    EXPECT_LE(bytes, bytes_each * count) << items;
    EXPECT_LE(descriptor_count(), descriptors_) << items;
    EXPECT_LE(mapping_count(), mappings_ + mappings_of_malloc) << items;
  }

 private:
  static constexpr std::size_t mappings_of_malloc = 8;

  static std::size_t resident() { return status_bytes("RssAnon") + status_bytes("RssShmem"); }

  std::size_t bytes_ = resident();
  std::size_t descriptors_ = descriptor_count();
  std::size_t mappings_ = mapping_count();
};

}  // namespace pinyard::test
