#include "support/files.hpp"

#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/format.hpp"
#include "os/descriptor.hpp"

namespace pinyard::test {

TempFolder::TempFolder(std::string_view parent) : path_{concat(parent, "/pinyard-test-XXXXXX")} {
  if (::mkdtemp(path_.data()) == nullptr) throw std::runtime_error{"cannot make " + path_};
  ::chmod(path_.c_str(), 01777);
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempFolder::operator/(std::string_view name) const { return concat(path_, "/", name); }

std::string contents_of(const std::string& path) { return os::read_file(path, SIZE_MAX).value(); }

void write_file(const std::string& path, std::string_view contents) {
  std::ofstream file{path, std::ios::binary};
  if (!(file << contents).flush()) throw std::runtime_error{"cannot write " + path};
}

}  // namespace pinyard::test
