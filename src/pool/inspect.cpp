#include "pool/inspect.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <set>

#include "base/text.hpp"
#include "pool/channel/channel.hpp"
#include "pool/format/identity.hpp"
#include "pool/member/name.hpp"
#include "pool/recovery/audit.hpp"
#include "pool/recovery/census.hpp"

namespace pinyard::pool {
namespace {

constexpr int outside_attempts = 200;

template <class Look>
auto look_into(std::string_view path, Look look) {
  return guarded([&]() -> decltype(look(std::declval<Metadata>(), 0)) {
    auto storage = open_storage(path, PROT_READ);
    PINYARD_TRY(storage);
    const Result<StoredPool> stored = read_metadata(*storage);
    if (!stored) return with_context(stored.error(), Quoted{path});
    return look(stored->metadata, storage->descriptor());
  });
}

std::string hexadecimal(const PoolId& id) {
  std::array<char, 33> text{};
  std::snprintf(text.data(), text.size(), "%016" PRIx64 "%016" PRIx64, id[0], id[1]);
  return text.data();
}

// A walk without the lock may meet a span that has just gone, so it prefers a quiet moment.
Census quiet_census(const Metadata& metadata, int file, std::vector<Holdings>& by_member) {
  for (int attempt = 1;; ++attempt) {
    by_member.assign(member_limit, {});
    const std::uint32_t turn = metadata.header().lock_count.get();
    const Census census = take_census(metadata, file, by_member);
    if (metadata.header().lock_count.get() == turn || attempt == 4) return census;
  }
}

ChannelReport report_channel(const Metadata& metadata, int file, const Ring& ring) {
  const Channel& channel = ring.channel();
  const auto lives = [file](Serial serial) { return is_alive(file, serial); };
  ChannelReport report{.queued = ring.length(),
                       .bytes = ring.load().bytes,
                       .senders = count_live(metadata, channel.senders, member_limit, lives),
                       .has_receiver = lives(channel.receiver.get()) ||
                                       count_live(metadata, ring.receivers(), 1, lives) != 0};
  report.name = ChannelName{channel}.view();
  return report;
}

Result<PoolReport> report_pool(const Metadata& metadata, int file) {
  struct stat status {};
  if (::fstat(file, &status) != 0) return system_failure(errno, "cannot examine the pool");
  std::vector<Holdings> holdings;
  const Census census = quiet_census(metadata, file, holdings);
  PoolReport report{.id = hexadecimal(metadata.header().identity.id),
                    .name = stored_name(metadata),
                    .format = metadata.header().identity.version,
                    .heap = metadata.geometry().heap,
                    .stats = census.stats,
                    .blocks = census.blocks,
                    .resident = static_cast<std::uint64_t>(status.st_blocks) * 512};
  for (MemberId id = 1; id < metadata.members().size(); ++id) {
    const Member& member = metadata.members()[id];
    if (const Serial serial = member.serial.get(); serial != 0) {
      report.members.push_back(
          {id, member.pid.get(), is_alive(file, serial), holdings[id].blocks, holdings[id].bytes});
    }
  }
  for (std::uint32_t index = 0; index < metadata.channels_used(); ++index) {
    const Ring ring{metadata, index};
    if (ring.use().kind() == ChannelUse::Kind::vacant) continue;
    ChannelReport channel = report_channel(metadata, file, ring);
    if (!channel.name.empty()) report.channels.push_back(std::move(channel));
  }
  std::ranges::stable_sort(report.channels, std::greater{}, &ChannelReport::bytes);
  return report;
}

bool begins_as_pool(const std::string& path) {
  const auto file = os::open_file(path, O_RDONLY | O_NONBLOCK);
  std::uint64_t magic = 0;
  return file && ::pread(file->get(), &magic, sizeof magic, 0) == sizeof magic &&
         magic == format_magic;
}

// A member has a lock on its pool's file. Only such files are read: reading others may have
// effects.
bool is_locked_through(int pid, std::string_view fd) {
  const auto about = os::read_file(concat("/proc/", pid, "/fdinfo/", fd), 64 * KiB);
  return about && about->find("OFDLCK") != std::string::npos;
}

struct FoundPools {
  Result<void> add_those_of(int pid) {
    const std::string folder = concat("/proc/", pid, "/fd/");
    const auto entries = os::list_folder(folder);
    if (!entries && entries.error().native() == ENOENT) {
      return fail_native(Errc::gone, ENOENT, "there is no process ", pid);
    }
    if (!entries)
      return system_failure(entries.error().native(), "cannot list the files of process ", pid);
    for (const std::string& entry : *entries) {
      std::string path = folder + entry;
      struct stat status {};
      if (is_locked_through(pid, entry) && ::stat(path.c_str(), &status) == 0 &&
          S_ISREG(status.st_mode) && seen.emplace(status.st_dev, status.st_ino).second &&
          begins_as_pool(path)) {
        paths.push_back(std::move(path));
      }
    }
    return {};
  }

  std::vector<std::string> paths;
  std::set<std::pair<dev_t, ino_t>> seen;
};

}  // namespace

Result<PoolReport> inspect(std::string_view path) { return look_into(path, report_pool); }

Result<void> check_file(std::string_view path) {
  return look_into(path, [](const Metadata& metadata, int file) {
    return audit_from_outside(metadata, file, outside_attempts);
  });
}

Result<std::vector<std::string>> pools_of(int pid) {
  return guarded([pid]() -> Result<std::vector<std::string>> {
    FoundPools found;
    PINYARD_TRY(found.add_those_of(pid));
    return found.paths;
  });
}

Result<std::vector<std::string>> pools_of_user() {
  return guarded([]() -> Result<std::vector<std::string>> {
    const auto entries = os::list_folder("/proc");
    PINYARD_TRY(entries);
    FoundPools found;
    for (const std::string& entry : *entries) {
      const auto pid = parse_integer(entry);
      struct stat status {};
      if (pid && ::stat(("/proc/" + entry).c_str(), &status) == 0 && status.st_uid == ::geteuid()) {
        (void)found.add_those_of(static_cast<int>(*pid));  // it may have ended since
      }
    }
    return found.paths;
  });
}

}  // namespace pinyard::pool
