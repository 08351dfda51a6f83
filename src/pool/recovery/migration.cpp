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
  return std::atomic_ref{header.identity.version}.load() == format_version;
}

// Succeeds once we have locked every serial, which shows that no member lives and lets none join;
// or once another process has migrated the file.
Result<void> exclude_members(int file, Header& header) noexcept {
  for (const Deadline deadline{30s}; !deadline.passed(); os::sleep_for(1ms)) {
    struct flock all = serial_range(F_WRLCK, 0, serial_mask + 1);
    if (set_lock(file, all)) return {};
    if (errno != EAGAIN || ::fcntl(file, F_OFD_GETLK, &all) != 0) {
      return system_failure(errno, "cannot lock the pool's file to bring it to format ",
                            format_version);
    }
    if (is_migrated(header)) return {};
    if (all.l_type == F_RDLCK) {
      return fail(Errc::busy, "the pool has a live member of an older pinyard; it is brought to ",
                  "format ", format_version, " once every such member has ended");
    }
  }
  return fail(Errc::busy, "another process has been migrating the pool for 30 s; if it ",
              "is stopped, continue or kill it");
}

// Each write here is one that the older format ignores or allows, and the next attempt repeats.
// Returns the last serial of that format.
Serial prepare(const Metadata& metadata) noexcept {
  const Geometry& geometry = metadata.geometry();
  Header& header = metadata.header();
  const bool is_first = header.identity.version == 1;
  const std::size_t added = is_first ? 0 : geometry.format_3_offset;
  std::memset(metadata.base() + geometry.extension_offset + added, 0,
              geometry.segments_offset - added);
  const Serial last =
      (is_first ? header.last_serial_of_format_1 : header.last_serial_of_format_2).get() &
      serial_mask;
  header.last_serial.set(last + serials_barred);
  if (is_first) {
    for (MemberId id = 1; id < metadata.members().size(); ++id) {
      for (Field<std::uint64_t>& cards : metadata.cards(id)) cards.set(~std::uint64_t{0});
    }
    // As if a member had died with the lock: its next holder builds all that is derived.
    header.lock.set(std::max<Serial>(last, 1));
  }
  return last;
}

}  // namespace

Result<os::UnsharedDescriptor> migrate(Storage& storage, const Metadata& old,
                                       std::string_view path) {
  auto guard = os::UnsharedDescriptor::open(
      [&] { return open_for_locking(storage.descriptor(), path, O_RDWR); });
  PINYARD_TRY(guard);
  PINYARD_TRY(exclude_members(guard->get(), old.header()));
  if (auto grown = storage.grow(old.geometry().file_size()); !grown) {
    return with_context(grown.error(), "cannot bring the pool to format ", format_version);
  }
  const Metadata metadata{storage.base(), old.geometry()};
  if (is_migrated(metadata.header())) return os::UnsharedDescriptor{};
  const Serial last = prepare(metadata);

  // New members draw their serials from outside what stays locked.
  if (last > serials_barred)
    set_lock(guard->get(), serial_range(F_UNLCK, 0, last - serials_barred));
  set_lock(guard->get(), serial_range(F_UNLCK, last + serials_barred, ~Serial{0}));
  raise_version(metadata.header().identity);
  return guard;
}

}  // namespace pinyard::pool
