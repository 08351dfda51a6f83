#include "card.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "control.hpp"

namespace cuda_double {
namespace {

std::filesystem::path card_folder() {
  const char* folder = secure_getenv(card_variable);
  return folder == nullptr ? "" : folder;
}

std::size_t size_of(int descriptor) {
  struct stat status = {};
  return fstat(descriptor, &status) == 0 ? static_cast<std::size_t>(status.st_size) : 0;
}

FileName name_of(const std::filesystem::path& path) {
  FileName name = {};
  path.filename().string().copy(name.data(), name.size() - 1);
  return name;
}

// Makes counting, creating and opening one step for all processes.
class CardLock {
 public:
  CardLock() : folder_(open(card_folder().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    if (flock(folder_, LOCK_EX) != 0) {
      stop("the card's folder cannot be locked");
    }
  }
  CardLock(const CardLock&) = delete;
  CardLock& operator=(const CardLock&) = delete;
  ~CardLock() {
    flock(folder_, LOCK_UN);
    close(folder_);
  }

 private:
  int folder_;
};

// The size of a memory file that somebody uses. An unused one is removed, and counts as 0.
std::size_t size_if_used(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) {
    return 0;
  }
  const bool used = flock(file, LOCK_EX | LOCK_NB) != 0;
  const std::size_t size = used ? size_of(file) : 0;
  if (!used) {
    unlink(path.c_str());
  }
  close(file);
  return size;
}

std::string memory_prefix(int device) { return "m" + std::to_string(device); }

std::size_t count_bytes(int device) {
  std::size_t total = 0;
  for (const auto& file : std::filesystem::directory_iterator(card_folder())) {
    if (file.path().filename().string().starts_with(memory_prefix(device))) {
      total += size_if_used(file.path());
    }
  }
  return total;
}

std::shared_ptr<Storage> create_file(const std::string& prefix, std::size_t size) {
  std::string path = card_folder() / (prefix + "-XXXXXX");
  const int file = mkostemp(path.data(), O_CLOEXEC);
  if (file < 0 || ftruncate(file, static_cast<off_t>(size)) != 0) {
    stop("a file cannot be made in the card's folder");
  }
  return std::make_shared<Storage>(file, name_of(path));
}

}  // namespace

Storage::Storage(int descriptor, const FileName& name)
    : descriptor_(descriptor), name_(name), size_(size_of(descriptor)) {
  void* mapping = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
  if (mapping == MAP_FAILED || flock(descriptor_, LOCK_SH) != 0) {
    stop("a file of the card cannot be mapped");
  }
  bytes_ = static_cast<std::byte*>(mapping);
}

Storage::~Storage() {
  munmap(bytes_, size_);
  close(descriptor_);
}

bool card_present() { return std::filesystem::is_directory(card_folder()); }

std::size_t bytes_in_use(int device) {
  const CardLock lock;
  return count_bytes(device);
}

std::shared_ptr<Storage> create_memory(int device, std::size_t size) {
  const CardLock lock;
  if (size > device_bytes - count_bytes(device)) {
    return nullptr;
  }
  return create_file(memory_prefix(device), size);
}

std::shared_ptr<Storage> create_event_file(std::size_t size) {
  const CardLock lock;
  return create_file("event", size);
}

std::shared_ptr<Storage> open_by_name(const FileName& name) {
  const CardLock lock;
  const std::filesystem::path path = card_folder() / name.data();
  if (name[0] == 'm' && size_if_used(path) == 0) {
    return nullptr;
  }
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  return file < 0 ? nullptr : std::make_shared<Storage>(file, name);
}

std::shared_ptr<Storage> open_by_descriptor(int descriptor) {
  std::error_code error;
  const auto path =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), error);
  if (error || !std::filesystem::equivalent(path.parent_path(), card_folder(), error)) {
    return nullptr;
  }
  return open_by_name(name_of(path));
}

void stop(const char* reason) {
  static_cast<void>(std::fprintf(stderr, "CUDA driver double: %s\n", reason));
  std::abort();
}

}  // namespace cuda_double
