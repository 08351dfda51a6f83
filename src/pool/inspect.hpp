// Looks at a pool from outside: read-only, without joining it and without taking its lock.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <pinyard/pool.hpp>

namespace pinyard::pool {

struct MemberReport {
  unsigned slot = 0;
  int pid = 0;  // in the member's own pid namespace
  bool alive = false;
  std::uint64_t blocks = 0;
  std::uint64_t bytes = 0;
};

struct ChannelReport {
  std::string name;  // any bytes
  std::uint64_t queued = 0;
  std::uint64_t bytes = 0;  // of the blocks that wait
  unsigned senders = 0;     // live members
  bool has_receiver = false;
};

struct PoolReport {
  std::string id;    // in hexadecimal
  std::string name;  // any bytes; empty if it has none
  unsigned format = 0;
  Heap heap = Heap::automatic;
  PoolStats stats = {};
  std::uint64_t blocks = 0;
  std::uint64_t resident = 0;  // bytes of the file that take memory or disk
  std::vector<MemberReport> members;
  std::vector<ChannelReport> channels;  // those that hold the most come first
};

// `path` is a pool's file, or one that pools_of() gave. The figures of a pool that is in use are
// not of one instant.
Result<PoolReport> inspect(std::string_view path);

// As Pool::check(). busy: its members kept changing it while it was read.
Result<void> check_file(std::string_view path);

// A path under /proc for each shared pool that the process has open. Pool::open() takes them too.
Result<std::vector<std::string>> pools_of(int pid);

// One such path for each shared pool that a process of this user has open.
Result<std::vector<std::string>> pools_of_user();

}  // namespace pinyard::pool
