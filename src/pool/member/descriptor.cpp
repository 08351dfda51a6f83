#include "pool/member/descriptor.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/wire.hpp"
#include "pool/member/listener.hpp"

namespace pinyard::pool {
namespace {

constexpr WireFormat descriptor_format{'D', 1, "pool descriptor"};

// The pid or the number may mean something else by now, so nothing is really opened until it is
// known to be the pool's file.
std::optional<os::Descriptor> open_through_proc(const DescriptorFields& fields,
                                                std::string_view process) {
  auto found = os::open_file(concat("/proc/", process, "/fd/", fields.fd), O_PATH);
  struct stat status {};
  if (!found || ::fstat(found->get(), &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_dev != fields.device || status.st_ino != fields.inode) {
    return std::nullopt;
  }
  auto file = os::reopen(found->get(), O_RDWR);
  if (!file) return std::nullopt;
  return std::move(*file);
}

}  // namespace

DescriptorFields DescriptorFields::to(const Membership& membership, std::string_view path) {
  struct stat status {};
  ::fstat(membership.file.get(), &status);  // If it fails, only the way through /proc is lost.
  const Identity& identity = membership.metadata.header().identity;
  return {identity.id,   identity.secret, ::getpid(),       membership.file.get(),
          status.st_dev, status.st_ino,   std::string{path}};
}

std::vector<std::byte> DescriptorFields::encode() const {
  WireWriter writer{descriptor_format};
  writer.put(id[0]).put(id[1]).put(secret[0]).put(secret[1]);
  return writer.put(pid).put(fd).put(device).put(inode).put_text(path).finish();
}

Result<DescriptorFields> DescriptorFields::decode(Wire wire) {
  auto reader = WireReader::open(descriptor_format, wire);
  PINYARD_TRY(reader);
  const auto word = [&] { return reader->get<std::uint64_t>(); };
  const auto number = [&] { return reader->get<std::int32_t>(); };
  DescriptorFields fields{{word(), word()},
                          {word(), word()},
                          number(),
                          number(),
                          word(),
                          word(),
                          std::string{reader->get_text()}};
  PINYARD_TRY(reader->finish());
  return fields;
}

Result<os::Descriptor> DescriptorFields::open_file() const {
  // A forked child has the file under the same number.
  for (const std::string& process : {concat(pid), std::string{"self"}}) {
    if (auto file = open_through_proc(*this, process)) return std::move(*file);
  }
  if (path.empty()) return request_file(id, secret);
  auto file = os::open_file(path, O_RDWR | O_NONBLOCK | O_NOCTTY);
  if (!file && file.error().native() == ENOENT) {
    return fail_native(Errc::gone, ENOENT, "the pool's file ", Quoted{path}, " is not there");
  }
  return file;
}

}  // namespace pinyard::pool
