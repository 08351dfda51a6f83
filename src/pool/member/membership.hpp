// A member of a pool, and how to tell who is alive.
//
// A member locks one byte of the pool's file, at its serial, through an os::FileLock. The
// kernel drops that lock when the process ends, so it holds across pid namespaces, is not fooled
// by a reused pid, and does not outlast a reboot or travel with a copy of the file.
#pragma once

#include <fcntl.h>

#include <atomic>
#include <bitset>

#include "os/file_lock.hpp"
#include "pool/format/metadata.hpp"

namespace pinyard::pool {

using MemberSet = std::bitset<member_limit>;

// When in doubt, as with a file of -1, it says yes: nothing may be taken from the living.
bool is_alive(int file, Serial serial) noexcept;

std::uint64_t next_region_serial() noexcept;

// This process's mapping of the whole file of a shared pool.
struct SharedRegion {
  PoolId id = {};  // random, and equal in every member; a copy of a pool's file has it too
  os::DescriptorRef file = {};  // carries no lock, so it may be passed on
  std::uintptr_t base = 0;      // where offset 0 of the file is mapped
  std::size_t size = 0;
  std::size_t page_size = 0;
  std::uintptr_t extent = 0;                    // where the blocks begin
  std::uint64_t serial = next_region_serial();  // never 0, and never repeats in a process
};

struct Membership {
  Metadata metadata;
  os::DescriptorRef file = {};  // empty: a pool that no other process can join
  Serial serial = 0;
  MemberId id = nobody;
  os::FileLock liveness_lock = {};
  mutable std::atomic<std::uint32_t> stuck_turn = 0;  // the lock's count when a wait last gave up

  [[nodiscard]] bool is_alive(Serial other) const noexcept {
    return other == serial || (other != 0 && (!file || os::is_locked(file, other)));
  }
  // invalid: this process has closed the file, and so takes every member for alive.
  [[nodiscard]] Result<void> check_file() const noexcept;
  [[nodiscard]] Member& member() const noexcept { return metadata.all_members()[id]; }
};

// A lock belongs to an open file description, and the mapped one is shared with other processes.
// `path` serves where /proc does not.
Result<os::Descriptor> open_for_locking(int file, std::string_view path, int access);

struct flock byte_lock(short type, Serial serial) noexcept;

}  // namespace pinyard::pool
