#include "pool/backing/draft_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "base/failure.hpp"
#include "os/identity.hpp"

namespace pinyard::pool {
namespace {

std::string folder_of(std::string_view path) {
  const std::size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "./" : std::string{path.substr(0, slash + 1)};
}

Error path_taken(std::string_view path) noexcept {
  return fail_native(Errc::busy, EEXIST, Quoted{path},
                     " exists already; open it with Pool::open, or remove it");
}

std::string link_to(int file) { return concat("/proc/thread-self/fd/", file); }

}  // namespace

Result<os::Descriptor> open_folder_of(std::string_view path) {
  if (path.size() >= PATH_MAX || path.find('\0') != std::string_view::npos) {
    return fail(Errc::invalid, "the path ", Quoted{path}, " must have fewer than ", PATH_MAX,
                " bytes, none of them null");
  }
  return os::open_file(folder_of(path), O_PATH | O_DIRECTORY);
}

Result<os::Descriptor> create_draft(std::string_view path) {
  struct stat status {};
  if (::lstat(std::string{path}.c_str(), &status) == 0) return path_taken(path);
  auto file = os::open_file(folder_of(path), O_RDWR | O_TMPFILE, 0600);
  if (!file && file.error().native() == EOPNOTSUPP) {
    const std::string hidden = concat(folder_of(path), ".pinyard-", Hex{os::random_word()});
    file = os::open_file(hidden, O_RDWR | O_CREAT | O_EXCL, 0600);
  }
  if (!file) return system_failure(file.error().native(), "cannot create ", Quoted{path});
  ::fchmod(file->get(), 0600);  // whatever the umask
  return file;
}

DraftFile::DraftFile(int file, std::string_view path) : path_{path} {
  struct stat status {};
  if (::fstat(file, &status) != 0 || status.st_nlink == 0) return;
  char name[PATH_MAX];
  const ssize_t length = ::readlink(link_to(file).c_str(), name, sizeof name);
  if (length > 0) hidden_name_.assign(name, static_cast<std::size_t>(length));
}

Result<void> DraftFile::publish(int file) {
  if (path_.empty()) return {};
  if (::linkat(AT_FDCWD, link_to(file).c_str(), AT_FDCWD, path_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    return errno == EEXIST ? path_taken(path_)
                           : system_failure(errno, "cannot create ", Quoted{path_});
  }
  path_.clear();
  remove_hidden_name();
  return {};
}

void DraftFile::remove_hidden_name() noexcept {
  if (!hidden_name_.empty()) ::unlink(hidden_name_.c_str());
  hidden_name_.clear();
}

}  // namespace pinyard::pool
