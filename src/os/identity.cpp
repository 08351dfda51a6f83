#include "os/identity.hpp"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/mutex.hpp"
#include "os/descriptor.hpp"
#include "os/fork.hpp"

namespace pinyard::os {
namespace {

struct KnownIdentity {
  Mutex mutex;
  Identity value PINYARD_GUARDED_BY(mutex);
};
constinit PerProcess<KnownIdentity> known_identity;

std::uint64_t read_boot_id() {
  const auto text = read_file("/proc/sys/kernel/random/boot_id", 64);
  if (!text) return 0;
  std::uint64_t id = 0;
  for (const char c : *text) id = id * 131 + static_cast<unsigned char>(c);
  return id;
}

std::uint64_t read_pid_namespace() noexcept {
  struct stat status {};
  return ::stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

}  // namespace

Identity identity() {
  KnownIdentity& known = *known_identity;
  const Lock lock{known.mutex};
  if (known.value.nonce == 0) {
    known.value = {random_word() | 1, read_boot_id(), read_pid_namespace(), ::getpid()};
  }
  return known.value;
}

void forget_identity() noexcept {
  if (KnownIdentity* known = known_identity.existing()) {
    const Lock lock{known->mutex};
    known->value = {};
  }
}

bool shares_pids_with(const Identity& other) {
  const Identity self = identity();
  return self.pid_namespace != 0 && self.pid_namespace == other.pid_namespace &&
         self.boot == other.boot;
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
