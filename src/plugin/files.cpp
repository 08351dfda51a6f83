#include "plugin/files.hpp"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/arithmetic.hpp"
#include "base/failure.hpp"
#include "os/descriptor.hpp"

namespace pinyard::plugin {
namespace {

namespace fs = std::filesystem;

template <class Header>
bool read_header(int file, std::uint64_t offset, Header& header) noexcept {
  const CancelDeferred deferred;
  return ::pread(file, &header, sizeof header, static_cast<off_t>(offset)) == sizeof header;
}

}  // namespace

Result<std::vector<std::string>> files_at(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  if (error) return system_failure(error.value(), "cannot find it");
  if (!fs::is_directory(real, error)) return std::vector{real.string()};

  const auto names = os::list_folder(real.string());
  PINYARD_TRY(names);
  std::vector<std::string> files;
  for (const std::string& name : *names) {
    const fs::path entry = real / name;
    if (entry.extension() != ".so") continue;
    const fs::path target = fs::canonical(entry, error);
    files.push_back(error ? entry : target);  // a dangling link is refused by its own name
  }
  std::sort(files.begin(), files.end());
  return files;
}

Result<void> check_whole(const std::string& file) {
  // O_NONBLOCK, lest a FIFO at that path hold us.
  const auto opened = os::open_file(file, O_RDONLY | O_NONBLOCK);
  PINYARD_TRY(opened);
  const auto size = os::file_size(opened->get());
  PINYARD_TRY(size);

  ElfW(Ehdr) header{};
  if (!read_header(opened->get(), 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_phentsize != sizeof(ElfW(Phdr))) {
    return fail(Errc::corrupt, "it is not a shared library for this machine");
  }
  for (std::size_t i = 0; i < header.e_phnum; ++i) {
    ElfW(Phdr) segment{};
    if (!read_header(opened->get(), header.e_phoff + i * sizeof segment, segment) ||
        (segment.p_type == PT_LOAD && !fits(segment.p_offset, segment.p_filesz, *size))) {
      return fail(Errc::corrupt, "it is cut short, at ", *size, " bytes; copy it again");
    }
  }
  return {};
}

}  // namespace pinyard::plugin
