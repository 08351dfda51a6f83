#include "os/identity.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <unistd.h>

#include <cerrno>

#include "os/descriptor.hpp"
#include "os/fork.hpp"

namespace pinyard::os {
namespace {

constinit PerProcess<std::atomic<std::uint64_t>> known_nonce;

}  // namespace

Identity identity() {
  std::uint64_t unknown = 0;
  if (*known_nonce == 0) known_nonce->compare_exchange_strong(unknown, random_word() | 1);
  return {*known_nonce};
}

void forget_identity() noexcept {
  if (auto* nonce = known_nonce.existing()) nonce->store(0);
}

std::uint64_t random_word() noexcept {
  const CancelDeferred deferred;
  std::uint64_t word = 0;
  if (TEMP_FAILURE_RETRY(::getrandom(&word, sizeof word, 0)) == sizeof word) return word;
  const auto device = make_descriptor([] { return ::open("/dev/urandom", O_RDONLY | O_CLOEXEC); });
  if (TEMP_FAILURE_RETRY(::read(device.get(), &word, sizeof word)) == sizeof word) return word;
  die("neither getrandom() nor /dev/urandom gives random bytes");
}

}  // namespace pinyard::os
