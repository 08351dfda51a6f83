// Hints: accepted text means the same when it is spelt plainly, and a pool made from it meets it.
#include <unistd.h>

#include <pinyard/detail/hints.hpp>

#include <filesystem>

#include "base/arithmetic.hpp"
#include "base/text.hpp"
#include "fuzz/target.hpp"
#include "os/mapping.hpp"
#include "support/files.hpp"

namespace pinyard::fuzz {
namespace {

class HintsTarget final : public Target {
 public:
  void run(Input& input) override {
    const std::string_view text = input.rest();
    // These two hints load hwloc.
    const std::string words = canonical_word(text);
    if (words.find("near") != words.npos || words.find("high_bandwidth") != words.npos) return;

    const auto options = detail::parse_hints(text);
    if (!options) {
      REQUIRE(failed_as(options, Errc::invalid) && !options.error().message().empty());
      return;
    }
    REQUIRE(text.size() <= limit && options->node >= -1 && options->device >= 0);
    const std::string_view path = options->path;
    REQUIRE(path.empty() || (path.data() > text.data() && &path.back() <= &text.back()));
    REQUIRE(spelt(detail::parse_hints(spelt(*options)).value()) == spelt(*options));
    create(*options);
  }

  std::size_t longest_input() const override { return limit + 64; }

  std::vector<std::string> dictionary() const override {
    return {"size=",   "size=64K,", "shared",  "path=",   "page_size=", "node=", "heap=",
            "memory=", "device=",   "slab",    "range",   "bump",       "auto",  "host",
            "mmio",    "cuda",      "4096",    "1.5",     " MiB",       "yes",   "off",
            "-1",      "name=",     "elastic", "\xc2\xa0"};
  }

 private:
  static constexpr std::size_t limit = 8192;

  static std::string spelt(const PoolOptions& options) {
    constexpr std::array heaps{"automatic", "slab", "range", "bump"};
    return concat("size=", options.size, ",shared=", options.shared ? "yes" : "no",
                  ",page_size=", options.page_size, ",node=", options.node,
                  ",heap=", heaps.at(static_cast<std::size_t>(options.heap)),
                  ",memory=", to_string(options.memory), ",device=", options.device,
                  ",elastic=", options.elastic ? "yes" : "no");
  }

  // Only small pools of ordinary memory, and only in our own folder or under our own name.
  void create(PoolOptions options) const {
    if (options.memory != Memory::host || options.size > 4 * MiB ||
        options.page_size > os::page_size()) {
      return;
    }
    const std::string path = options.path.empty() ? "" : folder_ / "pool";
    const std::string name = options.name.empty() ? "" : concat("fuzz-", ::getpid());
    options.path = path;
    options.name = name;
    auto pool = Pool::create(options);
    if (pool) {
      REQUIRE(pool->stats().capacity >= options.size && pool->allocate(1));
      REQUIRE(pool->descriptor().empty() == (!options.shared && path.empty() && name.empty()));
    }
    REQUIRE(std::filesystem::remove(folder_ / "pool") == (pool && !path.empty()));
    REQUIRE(std::filesystem::is_empty(folder_.path()));
  }

  const test::TempFolder folder_;
};

}  // namespace

std::unique_ptr<Target> hints_target() { return std::make_unique<HintsTarget>(); }

}  // namespace pinyard::fuzz
