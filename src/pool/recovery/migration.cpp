#include "pool/recovery/migration.hpp"

#include <cerrno>
#include <cstring>

#include "base/deadline.hpp"
#include "os/futex.hpp"
#include "pool/format/identity.hpp"

namespace pinyard::pool {
namespace {

using namespace std::chrono_literals;

// The serials from `first` up to `end`, which is larger.
struct flock serial_range(short type, Serial first, Serial end) noexcept {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = end - first};
}

bool set_lock(int file, struct flock range) noexcept {
  return ::fcntl(file, F_OFD_SETLK, &range) == 0;
}

bool is_migrated(Header& header) noexcept {
  return std::atomic_ref{header.identity.version}.load() != 1;
}

// Succeeds once we have locked every serial, which shows that no member lives and lets none join;
// or once another process has migrated the file.
Result<void> exclude_members(int file, Header& header) noexcept {
  for (const Deadline deadline{30s}; !deadline.passed(); os::sleep_for(1ms)) {
    struct flock all = serial_range(F_WRLCK, 0, serial_mask + 1);
    if (set_lock(file, all)) return {};
    if (errno != EAGAIN || ::fcntl(file, F_OFD_GETLK, &all) != 0) {
      return system_failure(errno, "cannot lock the pool's file to bring it to format 2");
    }
    if (is_migrated(header)) return {};
    if (all.l_type == F_RDLCK) {
      return fail(Errc::busy, "the pool has format 1 and a live member of an older pinyard; it is ",
                  "brought to format 2 once every such member has ended");
    }
  }
  return fail(Errc::busy, "another process has been bringing the pool to format 2 for 30 s; if it ",
              "is stopped, continue or kill it");
}

// Each write here is one that format 1 ignores or allows, and the next attempt repeats.
void prepare(const Metadata& metadata) noexcept {
  std::memset(static_cast<void*>(&metadata.extension()), 0, metadata.geometry().extension_size);
  for (MemberId id = 1; id < metadata.members().size(); ++id) {
    for (Field<std::uint64_t>& cards : metadata.cards(id)) cards.set(~std::uint64_t{0});
  }
  Header& header = metadata.header();
  const Serial last = header.last_serial_of_format_1.get() & serial_mask;
  header.last_serial.set(last + serials_barred);
  // As if a member had died with the lock: its next holder builds all that is derived.
  header.lock.set(std::max<Serial>(last, 1));
}

}  // namespace

Result<os::UnsharedDescriptor> migrate(Storage& storage, const Metadata& old,
                                       std::string_view path) {
  auto guard = os::UnsharedDescriptor::open(
      [&] { return open_for_locking(storage.descriptor(), path, O_RDWR); });
  PINYARD_TRY(guard);
  PINYARD_TRY(exclude_members(guard->get(), old.header()));
  if (auto grown = storage.grow(old.geometry().file_size()); !grown) {
    return with_context(grown.error(), "cannot bring the pool to format 2");
  }
  const Metadata metadata{storage.base(), old.geometry()};
  if (is_migrated(metadata.header())) return os::UnsharedDescriptor{};
  prepare(metadata);

  // Members of format 2 draw their serials from outside what stays locked.
  const Serial last = metadata.header().last_serial_of_format_1.get() & serial_mask;
  if (last > serials_barred)
    set_lock(guard->get(), serial_range(F_UNLCK, 0, last - serials_barred));
  set_lock(guard->get(), serial_range(F_UNLCK, last + serials_barred, ~Serial{0}));
  raise_version(metadata.header().identity);
  return guard;
}

}  // namespace pinyard::pool
