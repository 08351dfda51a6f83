#include "advert.hpp"

#include <fcntl.h>

#include <filesystem>

#include "base/failure.hpp"
#include "os/descriptor.hpp"
#include "os/raw_syscall.hpp"

namespace pinyard::heap::service {
namespace {

std::string link_target(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored);
}

Result<os::Mapping> map_advert(const std::string& path) {
  const auto file = os::open_file(path, O_RDONLY | O_NONBLOCK);
  PINYARD_TRY(file);
  if (os::file_size(file->get()).value_or(0) != sizeof(Advert)) {
    return Error::literal(Errc::corrupt, "the advert has the wrong size");
  }
  auto mapping =
      os::Mapping::create({.size = sizeof(Advert), .fd = file->get(), .protection = PROT_READ});
  PINYARD_TRY(mapping);
  const auto& advert = *reinterpret_cast<const Advert*>(mapping->data());
  if (advert.arena_count.load() == 0 || advert.address_size > max_address_size ||
      advert.handle_size > max_handle_size) {
    return Error::literal(Errc::gone, "the process lends nothing");
  }
  return mapping;
}

}  // namespace

Result<os::Mapping> make_advert() {
  auto file = os::sealed_memfd(Advert::name, sizeof(Advert));
  PINYARD_TRY(file);
  if (file->get() != Advert::descriptor) return Error::literal(Errc::busy, "the number is taken");
  return os::Mapping::create({.size = sizeof(Advert), .fd = file->release()});
}

Result<os::Mapping> find_advert(pid_t pid) {
  if (link_target("/proc/self") != concat(::getpid())) {
    return Error::literal(Errc::unsupported, "/proc is that of another pid namespace");
  }
  const std::string tasks = concat("/proc/", pid, "/task/");
  const auto threads = os::list_folder(tasks);
  PINYARD_TRY(threads);
  const std::string wanted = concat("/memfd:", Advert::name, " (deleted)");
  for (const std::string& thread : *threads) {
    const std::string path = concat(tasks, thread, "/fd/", Advert::descriptor);
    if (link_target(path) == wanted) return map_advert(path);
  }
  return Error::literal(Errc::gone, "the process has no shared heap");
}

bool may_reach(pid_t pid, const Advert& advert) noexcept {
  std::uint64_t nonce = 0;
  const iovec local{&nonce, sizeof nonce};
  const iovec remote{reinterpret_cast<void*>(advert.nonce_address), sizeof nonce};
  const long read = os::raw_syscall(SYS_process_vm_readv, pid, os::as_argument(&local), 1,
                                    os::as_argument(&remote), 1, 0);
  if (read == -EPERM || read == -ENOSYS) return advert.allows_user && advert.pid == pid;
  return read == sizeof nonce && nonce == advert.nonce;
}

}  // namespace pinyard::heap::service
