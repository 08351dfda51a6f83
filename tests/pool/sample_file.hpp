// What each file in data/ holds: a member was killed after it sent four blocks, the first with a
// ticket in it, while it held one more and the lock. From format 2 on, the ticket is a clone's.
#pragma once

#include <string>

#include <pinyard/pool.hpp>

namespace pinyard::test {

// `add` runs in that member, and leaves what the caller takes before expect_sample_pool().
void write_sample_pool(const std::string& path, void (*add)(Pool&) = nullptr);

// Opens it, and takes all that is in it.
void expect_sample_pool(const std::string& path);

}  // namespace pinyard::test
