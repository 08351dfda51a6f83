#include "guest.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>

namespace pinyard::test {
namespace {

// glibc hands a constructor the arguments of main().
[[gnu::constructor]] void start_under_the_heap(int count, char** arguments) {
  if (std::getenv("HEAP_TEST_STARTED") != nullptr) return;
  ::setenv("HEAP_TEST_STARTED", "1", 1);
  std::vector<const char*> command{COMMAND, "run"};
  command.insert(command.end(), arguments, arguments + count + 1);
  ::execv(COMMAND, const_cast<char**>(command.data()));
  std::abort();
}

}  // namespace

Heaped Heaped::filled(std::size_t size, std::uint64_t seed) {
  Heaped block{size};
  fill_pattern(block.bytes(), seed);
  return block;
}

bool Heaped::resize(std::size_t size) {
  std::byte* const old = block_.release();
  auto* const moved = static_cast<std::byte*>(std::realloc(old, size));
  block_.reset(moved != nullptr ? moved : old);
  if (moved != nullptr) size_ = size;
  return moved != nullptr;
}

std::string mapping_at(const void* address) {
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    char* dash = nullptr;
    const std::uintptr_t begin = std::strtoull(line.c_str(), &dash, 16);
    const Range range{begin, std::strtoull(dash + 1, nullptr, 16)};
    if (range.contains(reinterpret_cast<std::uintptr_t>(address))) return line;
  }
  return {};
}

bool is_shared(const void* address) {
  const std::string line = mapping_at(address);
  return line.find("pinyard-pool") != std::string::npos && line[line.find(' ') + 4] == 's';
}

bool is_zeroes(std::span<const std::byte> bytes) {
  return bytes[0] == std::byte{0} &&
         std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

std::size_t arena_bytes() {
  std::map<ino_t, std::size_t> files;
  for (const auto& thread : std::filesystem::directory_iterator{"/proc/self/task"}) {
    for (const auto& file : std::filesystem::directory_iterator{thread.path() / "fd"}) {
      std::error_code closed;
      struct stat status {};
      if (read_symlink(file.path(), closed).native().starts_with("/memfd:pinyard-pool") &&
          ::stat(file.path().c_str(), &status) == 0) {
        files[status.st_ino] = status.st_blocks * 512;
      }
    }
  }
  std::size_t total = 0;
  for (const auto& file : files) total += file.second;
  return total;
}

bool is_restarted(const std::function<void()>& prepare) {
  if (std::getenv("HEAP_TEST_RESTARTED") != nullptr) return true;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const Finished again =
      run_program({COMMAND, "run", std::filesystem::read_symlink("/proc/self/exe"),
                   std::string{"--gtest_filter="} + test.test_suite_name() + "." + test.name()},
                  [&] {
                    ::setenv("HEAP_TEST_RESTARTED", "1", 1);
                    ::unsetenv("LD_PRELOAD");
                    prepare();
                  });
  EXPECT_TRUE(again.status == 0 && again.out.find("PASSED  ] 1 test") != std::string::npos)
      << again.status << '\n'
      << again.out << again.err;
  return false;
}

std::uint64_t reported(const std::string& text, const std::string& word) {
  std::uint64_t sum = 0;
  const std::string key = " " + word + " ";
  for (std::size_t at = text.find(key); at != std::string::npos; at = text.find(key, at + 1)) {
    sum += std::strtoull(text.c_str() + at + key.size(), nullptr, 10);
  }
  return sum;
}

}  // namespace pinyard::test
