// Pool descriptors: one joins only the pool that it names, and a refusal changes nothing.
#include "pool/member/descriptor.hpp"

#include "base/wire.hpp"
#include "fuzz/target.hpp"
#include "support/files.hpp"

namespace pinyard::fuzz {
namespace {

class DescriptorTarget final : public Target {
 public:
  DescriptorTarget() { test::write_file(folder_ / "notes", "no pool"); }

  void run(Input& input) override {
    const Pool& model = input.one_of(pools_);
    const Bytes bytes = input.edited_wire(model.descriptor(), max_wire_size);
    auto fields = pool::DescriptorFields::decode(bytes);
    if (bytes.size() > max_wire_size) REQUIRE(failed_as(fields, Errc::invalid));
    if (!fields) {
      REQUIRE(failed_as(Pool::attach(bytes), fields.error().code()));
      return;
    }
    REQUIRE(fields->encode() == bytes);
    confine(*fields, fields_of(model), input);
    attach(*fields);
    for (const Pool& pool : pools_) REQUIRE(pool.stats().members == 1);
    REQUIRE(test::contents_of(folder_ / "notes") == "no pool");
  }

 private:
  static pool::DescriptorFields fields_of(const Pool& pool) {
    return pool::DescriptorFields::decode(pool.descriptor()).value();
  }

  // A changed process, file number or path becomes one of ours, or one that cannot exist.
  void confine(pool::DescriptorFields& given, const pool::DescriptorFields& model,
               Input& input) const {
    if (given.pid != model.pid) given.pid = 0;
    if (given.fd != model.fd) given.fd = input.flag() ? fields_of(input.one_of(pools_)).fd : -1;
    const std::array<std::string, 7> paths{"",
                                           folder_ / "one",
                                           folder_ / "two",
                                           folder_ / "notes",
                                           folder_ / "missing",
                                           folder_ / std::string{"one\0two", 7},
                                           folder_.path()};
    if (given.path != model.path || input.flag()) given.path = input.one_of(paths);
    // Without a path, the id names the sockets to call.
    if (given.path.empty()) given.id = fields_of(pools_.front()).id;
  }

  void attach(const pool::DescriptorFields& given) const {
    const auto joined = Pool::attach(given.encode());
    bool reachable = false;
    for (const Pool& pool : pools_) {
      const pool::DescriptorFields real = fields_of(pool);
      if (real.id != given.id) continue;
      const bool by_number =
          given.fd == real.fd && given.device == real.device && given.inode == real.inode;
      const bool by_name = given.path == real.path;
      reachable = by_number || (by_name && (!real.path.empty() || given.secret == real.secret));
      if (joined) REQUIRE(pool.stats().members == 2);
      if (given.encode() == real.encode()) REQUIRE(joined);
    }
    if (joined) REQUIRE(reachable && joined->check());
  }

  const test::TempFolder folder_;
  const std::array<Pool, 3> pools_{Pool::create({.size = 65536, .shared = true}).value(),
                                   Pool::create({.size = 65536, .path = folder_ / "one"}).value(),
                                   Pool::create({.size = 65536, .path = folder_ / "two"}).value()};
};

}  // namespace

std::unique_ptr<Target> descriptor_target() { return std::make_unique<DescriptorTarget>(); }

}  // namespace pinyard::fuzz
