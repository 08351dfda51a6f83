// How a process that knows only a pid finds the endpoint and the arenas behind it. The advert is a
// memfd at a fixed descriptor of the owner's service thread, which peers map for reading.
#pragma once

#include <atomic>

#include <pinyard/share.hpp>

#include "os/mapping.hpp"
#include "service.hpp"

namespace pinyard::heap::service {

struct Advert {
  static constexpr int descriptor = 3;
  static constexpr const char* name = "pinyard-heap-1";  // a new layout takes a new name

  struct Arena {
    std::uint64_t states;  // the start of its block
    Range pages;

    // Whether a byte for each page fits before the first.
    [[nodiscard]] bool is_sound() const noexcept {
      return states < pages.begin && pages.begin < pages.end &&
             (pages.size() - 1) / os::page_size() < pages.begin - states;
    }
  };

  [[nodiscard]] Wire address() const noexcept { return Wire{address_bytes}.first(address_size); }
  [[nodiscard]] Wire handle() const noexcept { return Wire{handle_bytes}.first(handle_size); }

  std::atomic<std::uint32_t> arena_count;  // publishes all else, once it is not 0
  std::atomic<std::uint32_t> permission_changes;
  std::uint64_t nonce;
  std::uint64_t nonce_address;  // in the owner
  pid_t pid;
  bool allows_user;
  std::uint16_t address_size;
  std::uint16_t handle_size;
  std::array<std::byte, max_address_size> address_bytes;
  std::array<std::byte, max_handle_size> handle_bytes;
  std::array<Arena, max_arenas> arenas;
};

// A blank one. The descriptor table must hold nothing above standard error.
Result<os::Mapping> make_advert();

// That of a process which has an arena.
Result<os::Mapping> find_advert(pid_t pid);

// Whether the owner has this pid, and the kernel or the owner lets us read its memory now.
bool may_reach(pid_t pid, const Advert& advert) noexcept;

}  // namespace pinyard::heap::service
