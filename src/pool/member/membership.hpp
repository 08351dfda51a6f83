// Joining and leaving a pool, and telling who is alive.
//
// A member locks one byte of the pool's file, at its serial, through a descriptor of its own. The
// kernel drops that lock when the process ends, so it holds across pid namespaces, is not fooled
// by a reused pid, and does not outlast a reboot or travel with a copy of the file.
#pragma once

#include <string_view>

#include "os/unshared_descriptor.hpp"
#include "pool/books/books.hpp"

namespace pinyard::pool {

// When in doubt it says yes: nothing may be taken from the living.
bool is_alive(int file, Serial serial) noexcept;

struct Membership {
  Books books;
  int file = -1;  // -1: a pool that no other process can join
  Serial serial = 0;
  MemberId id = nobody;
  os::UnsharedDescriptor life = {};

  [[nodiscard]] bool is_alive(Serial other) const noexcept {
    return other == serial || pool::is_alive(file, other);
  }
  [[nodiscard]] Member& member() const noexcept { return books.all_members()[id]; }
};

// Gives it a serial and an id. `path` serves where /proc does not.
Result<void> join(Membership& membership, std::string_view path);

}  // namespace pinyard::pool
