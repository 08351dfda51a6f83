// A new file gets its path only once it is whole, so a creator that dies leaves no broken pool.
#pragma once

#include <string>
#include <string_view>

#include "os/descriptor.hpp"

namespace pinyard::pool {

Result<os::Descriptor> open_folder_of(std::string_view path);

// An empty file of mode 0600 beside `path`. It has no name; where the file system needs one, it has
// a hidden one, which DraftFile removes. busy if `path` exists.
Result<os::Descriptor> create_draft(std::string_view path);

// The duty to publish a draft, or else to remove it.
class DraftFile {
 public:
  DraftFile() noexcept = default;
  DraftFile(int file, std::string_view path);
  DraftFile(DraftFile&& other) noexcept { swap(other); }
  DraftFile& operator=(DraftFile other) noexcept {
    swap(other);
    return *this;
  }
  ~DraftFile() { remove_hidden_name(); }

  // Does nothing if there is no draft.
  Result<void> publish(int file);

 private:
  void swap(DraftFile& other) noexcept {
    path_.swap(other.path_);
    hidden_name_.swap(other.hidden_name_);
  }
  void remove_hidden_name() noexcept;

  std::string path_;
  std::string hidden_name_;
};

}  // namespace pinyard::pool
