// Hands the file of an anonymous pool to processes that cannot reach it through /proc: those of
// other users or other pid namespaces, and all of them once the descriptor's author has died.
//
// Each member listens on an abstract socket named by the pool's id and its own. Anybody may
// connect, or even take a vacant socket's name, so the pool's secret never crosses one: the socket
// sends a random challenge, and the client answers with a keyed hash of that and the socket's
// number.
#pragma once

#include "os/listener.hpp"
#include "pool/member/membership.hpp"

namespace pinyard::pool {

std::string socket_name(const PoolId& pool, MemberId member);

// Tries every socket. gone: nobody answers.
Result<os::Descriptor> request_file(const PoolId& pool, const Secret& secret);

// What a member answers on its socket.
os::Listener::Options file_service(const Membership& membership);

}  // namespace pinyard::pool
