#include "pool/member/listener.hpp"

#include <algorithm>
#include <cstring>

#include "pool/member/keyed_hash.hpp"

namespace pinyard::pool {
namespace {

constexpr int most_attempts = 20;

Result<void> send_word(int connection, std::uint64_t word, std::span<const int> files,
                       Deadline deadline) noexcept {
  return os::send_message(connection, std::as_bytes(std::span{&word, 1}), files, deadline);
}

Result<os::Received> receive_word(int connection, std::uint64_t& word, Deadline deadline) {
  return os::receive_message(connection, std::as_writable_bytes(std::span{&word, 1}), deadline);
}

Result<os::Descriptor> ask_for_file(int connection, const Secret& secret, MemberId member,
                                    Deadline deadline) {
  std::uint64_t word = 0;
  PINYARD_TRY(receive_word(connection, word, deadline));
  PINYARD_TRY(send_word(connection, keyed_hash(secret, word, member), {}, deadline));
  auto reply = receive_word(connection, word, deadline);
  PINYARD_TRY(reply);
  if (reply->descriptors.empty()) {
    return fail(Errc::denied, "the pool's members do not accept the secret in this descriptor");
  }
  return std::move(reply->descriptors.front());
}

// A member that hangs up has died, is short of something, or has too many clients.
// Connecting again tells which.
Result<os::Descriptor> request_from(const PoolId& pool, const Secret& secret, MemberId member,
                                    Deadline deadline) {
  for (int attempts = 0; attempts < most_attempts; ++attempts) {
    const auto connection = os::connect_to(socket_name(pool, member), deadline);
    if (!connection) return connection.error();
    auto file = ask_for_file(connection->get(), secret, member, deadline);
    if (file || file.error().code() != Errc::gone) return file;
  }
  return fail(Errc::exhausted, "a member keeps hanging up; it may be out of memory or descriptors");
}

}  // namespace

std::string socket_name(const PoolId& pool, MemberId member) {
  return concat("@pinyard-pool-", Hex{pool[0]}, "-", Hex{pool[1]}, "-", member);
}

Result<os::Descriptor> request_file(const PoolId& pool, const Secret& secret) {
  Error failure =
      fail(Errc::gone, "no member of the pool is in reach: all have ended, or they are ",
           "in another network namespace, where only a pool with a path is found");
  const Deadline last{std::chrono::seconds{20}};
  // A stopped member must not hold us up for long, nor a slow one be given up on.
  for (const std::chrono::seconds timeout : {std::chrono::seconds{1}, std::chrono::seconds{10}}) {
    for (MemberId member = 1; member < member_limit; ++member) {
      auto file = request_from(pool, secret, member, Deadline{timeout});
      if (file) return file;
      if (file.error().code() != Errc::gone) failure = with_context(file.error(), "cannot attach");
      if (last.passed()) return failure;
    }
    if (failure.code() != Errc::timed_out) break;
  }
  return failure;
}

os::Listener::Options file_service(const Membership& membership) {
  const auto answer = [secret = membership.metadata.header().identity.secret,
                       member = membership.id, file = membership.file](
                          os::Socket& client, const os::Listener::Request& request) {
    std::uint64_t word = 0;
    std::memcpy(&word, request.bytes.data(), std::min(request.bytes.size(), sizeof word));
    const bool entitled = request.bytes.size() <= sizeof word &&
                          word == keyed_hash(secret, request.challenge, member);
    const int number = file.get();
    return send_word(client.get(), 0, {&number, entitled ? 1U : 0U}, Deadline::now());
  };
  return {.any_user = true, .sends_challenge = true, .answer = answer};
}

}  // namespace pinyard::pool
