// The part of the double that processes share: a folder with a file for each piece of device memory
// and each interprocess event.
//
// Every user of a memory file holds a shared flock on it. The kernel drops that with the last
// mapping or descriptor, also when a process is killed, so memory lives just as long as on a GPU.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

namespace cuda_double {

using FileName = std::array<char, 16>;

// A file of the card, mapped where only the double can reach it.
class Storage {
 public:
  Storage(int descriptor, const FileName& name);
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage();

  int descriptor() const { return descriptor_; }
  const FileName& name() const { return name_; }
  std::byte* bytes() const { return bytes_; }
  std::size_t size() const { return size_; }
  int device() const { return name_[1] - '0'; }

 private:
  int descriptor_;
  FileName name_;
  std::size_t size_ = 0;
  std::byte* bytes_ = nullptr;
};

bool card_present();
std::size_t bytes_in_use(int device);

// Null when the device is full.
std::shared_ptr<Storage> create_memory(int device, std::size_t size);
std::shared_ptr<Storage> create_event_file(std::size_t size);

// Null when nobody has the file any more, or the descriptor is not one of the card's.
std::shared_ptr<Storage> open_by_name(const FileName& name);
std::shared_ptr<Storage> open_by_descriptor(int descriptor);

[[noreturn]] void stop(const char* reason);

}  // namespace cuda_double
