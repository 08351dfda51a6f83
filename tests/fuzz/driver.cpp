// fuzzer --target=NAME [libFuzzer's options] [CORPUS FOLDER | INPUT FILE...]
#include <cstdio>
#include <cstdlib>
#include <map>

#include "fuzz/target.hpp"
#include "support/files.hpp"
#include "support/usage.hpp"

namespace pinyard::fuzz {
namespace {

std::unique_ptr<Target> make_target(std::span<char*> arguments) {
  const std::map<std::string_view, std::unique_ptr<Target> (*)()> makers{
      {"address", address_target},   {"descriptor", descriptor_target},
      {"handle", handle_target},     {"hints", hints_target},
      {"message", message_target},   {"pool_file", pool_file_target},
      {"settings", settings_target}, {"ticket", ticket_target},
      {"trailer", trailer_target},   {"list", list_target},
      {"leases", leases_target}};
  std::string names;
  for (const auto& [name, make] : makers) {
    if (std::ranges::count(arguments, concat("--target=", name)) != 0) return make();
    names += concat(" ", name);
  }
  std::fprintf(stderr, "give --target=NAME, with one of:%s\n", names.c_str());
  std::exit(2);
}

std::string dictionary_text(const std::vector<std::string>& words) {
  std::string text;
  for (const std::string& word : words) {
    text += '"';
    for (const unsigned char byte : word) {
      text += {'\\', 'x', "0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    }
    text += "\"\n";
  }
  return text;
}

class Campaign {
 public:
  explicit Campaign(std::span<char*> given) : target_{make_target(given)} {
    // Leaks are sought at exit alone: the library's threads allocate between two inputs.
    defaults_ = {concat("-max_len=", target_->longest_input()), "-timeout=25", "-detect_leaks=0",
                 "-malloc_limit_mb=64", "-rss_limit_mb=1024"};
    if (const auto words = target_->dictionary(); !words.empty()) {
      test::write_file(folder_ / "words", dictionary_text(words));
      defaults_.push_back("-dict=" + folder_ / "words");
    }
    arguments_.push_back(given.front());
    for (std::string& option : defaults_) arguments_.push_back(option.data());
    arguments_.insert(arguments_.end(), given.begin() + 1, given.end());
  }

  std::vector<char*>& arguments() { return arguments_; }

  void run(Wire bytes) {
    Input input{bytes};
    target_->run(input);
    if (++runs_ % 256 == 0) REQUIRE(test::descriptor_count() < 128);
  }

 private:
  const test::TempFolder folder_;
  const std::unique_ptr<Target> target_;
  std::vector<std::string> defaults_;
  std::vector<char*> arguments_;
  std::uint64_t runs_ = 0;
};

std::unique_ptr<Campaign> campaign;

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  campaign = std::make_unique<Campaign>(std::span{*arguments, static_cast<std::size_t>(*count)});
  *count = static_cast<int>(campaign->arguments().size());
  *arguments = campaign->arguments().data();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  campaign->run(std::as_bytes(std::span{data, size}));
  return 0;
}

}  // namespace pinyard::fuzz
