#pragma once

#include <string>
#include <vector>

#include <pinyard/result.hpp>

namespace pinyard::plugin {

// The file itself, or a folder's *.so in the order of their names; each by its real path.
Result<std::vector<std::string>> files_at(const std::string& path);

// The loader maps a cut file without complaint, and the process then dies of SIGBUS.
Result<void> check_whole(const std::string& file);

}  // namespace pinyard::plugin
