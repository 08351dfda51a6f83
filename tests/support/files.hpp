#pragma once

#include <string>
#include <string_view>

namespace pinyard::test {

// A new folder that any user may write to, removed with its contents.
class TempFolder {
 public:
  explicit TempFolder(std::string_view parent = "/tmp");
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const;

 private:
  std::string path_;
};

std::string contents_of(const std::string& path);
void write_file(const std::string& path, std::string_view contents);

}  // namespace pinyard::test
