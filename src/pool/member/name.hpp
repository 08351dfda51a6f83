// Finding a pool by its name.
//
// A name is one listening socket in the abstract namespace, which all members hold and accept on.
// So bind() picks one creator, any running member can answer, and the kernel frees the name when
// the last member has gone, however that went. Each side checks that the other has its own user.
//
// One who joins by a descriptor while all members are stopped cannot get that socket. It listens on
// a spare one, which holds the name just as well, so that no second pool can take it.
#pragma once

#include <string>
#include <string_view>

#include "os/listener.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {

Result<void> check_pool_name(std::string_view name) noexcept;

// The name in a new pool's metadata, and back. Empty if it has none.
void store_name(const Metadata& metadata, std::string_view name) noexcept;
std::string stored_name(const Metadata& metadata);

// busy: it is taken.
Result<os::Socket> claim_name(std::string_view name);

struct NamedPool {
  os::Descriptor file;
  os::Socket name;
};

// gone: nobody has it. denied: another user has. timed_out: no member answers.
Result<NamedPool> request_by_name(std::string_view name, std::chrono::seconds timeout);

// The name's socket, for one that has joined by a descriptor. Empty if the pool has no name, or
// has it under another user.
Result<os::Socket> share_name(const Membership& membership);

// What a member answers on that socket.
os::Listener::Options name_service(const os::DescriptorRef& file, const os::DescriptorRef& name);

}  // namespace pinyard::pool
