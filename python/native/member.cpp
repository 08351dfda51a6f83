#include "member.hpp"

#include <sys/prctl.h>

#include <map>

#include <pinyard/process.hpp>

#include "reference.hpp"

namespace pinyard::python {
namespace {

constexpr std::size_t MiB = 1 << 20;

// Never destroyed: Python objects may end after static destructors have run.
auto& members = *new std::map<std::string, std::weak_ptr<Member>>;

std::string id_of(const Pool& pool) {
  const auto id = pool.id();
  return {reinterpret_cast<const char*>(id.data()), sizeof id};
}

std::shared_ptr<Member> find_member(const std::string& id) {
  const auto found = members.find(id);
  return found != members.end() ? found->second.lock() : nullptr;
}

template <class Open>
std::shared_ptr<Member> open_member(Open open) {
  return Member::of(without_gil(open).value());
}

py::bytes descriptor_of(Member& member) {
  // Others attach through our /proc entry, which is closed to them after a setuid().
  if (::prctl(PR_GET_DUMPABLE) != 1) configure("pool.socket=true").value();
  return to_bytes(member.pool().descriptor());
}

py::tuple stats_of(Member& member) {
  const PoolStats stats = without_gil([&pool = member.pool()] { return pool.stats(); });
  return py::make_tuple(stats.capacity, stats.used, stats.in_transit, stats.members);
}

}  // namespace

std::shared_ptr<Member> Member::of(Pool pool) {
  std::shared_ptr<Member> member = find_member(id_of(pool));
  if (!member) {
    member = std::make_shared<Member>(std::move(pool));
    members[member->id_] = member;
  } else if (!member->has_joined()) {
    member->pool_ = std::move(pool);
    member->forks_ = fork_count;
  }
  return member;
}

Member::Member(Pool pool) : pool_{std::move(pool)}, id_{id_of(pool_)}, forks_{fork_count} {
  watch_forks();
}

Member::~Member() { members.erase(id_); }

bool Member::has_joined() const noexcept { return forks_ == fork_count; }

// The inherited Pool leaves its mapping behind, so inherited arrays keep their addresses.
Result<void> Member::join() {
  if (has_joined()) return {};
  const Wire parent = pool_.descriptor();
  if (origin.empty()) origin.assign(parent.begin(), parent.end());
  Result<Pool> joined = Pool::attach(parent);
  if (!joined) return joined.error();
  pool_ = std::move(*joined);
  forks_ = fork_count;
  return {};
}

Pool& Member::pool() {
  join().value();
  return pool_;
}

Result<Block> Member::allocate_within(std::size_t size, nanoseconds timeout) {
  const auto at_once = [&pool = pool(), size] { return pool.allocate(size); };
  Result<Block> block = size < large_size ? at_once() : without_gil(at_once);
  if (block || block.error().code() != Errc::exhausted || timeout.count() == 0) return block;
  return wait_for(timeout, [&](nanoseconds wait) { return pool_.allocate(size, 0, wait); });
}

std::size_t Member::end_of(const Block& block) const noexcept {
  return block.buffer().address() + block.buffer().size() - pool_.extent().address();
}

// Python's children end without destructors, and a pool frees what they held once it is full. Ours
// are so large that the machine would be full first, so they are reclaimed whenever they grow.
Result<Block> Member::allocate(std::size_t size, nanoseconds timeout) {
  size = std::max<std::size_t>(size, 1);
  Result<Block> block = allocate_within(size, timeout);
  if (!block || end_of(*block) <= std::max(reclaim_above_, 4 * MiB)) return block;
  if (without_gil([this] { return pool_.reclaim(); }).value_or(0) != 0) {
    block->reset();
    block = allocate_within(size, timeout);
    if (!block) return block;
  }
  reclaim_above_ = std::max(reclaim_above_, end_of(*block) + end_of(*block) / 8);
  return block;
}

Result<Block> Member::copy(std::span<const HeldBuffer> pieces, nanoseconds timeout) {
  std::size_t size = 0;
  for (const HeldBuffer& piece : pieces) size += piece.bytes().size();
  Result<Block> block = allocate(size, timeout);
  if (!block) return block;
  const auto fill = [&] {
    std::byte* to = block->buffer().writable_bytes().data();
    for (const HeldBuffer& piece : pieces) to = std::ranges::copy(piece.bytes(), to).out;
    return to;
  };
  size < large_size ? fill() : without_gil(fill);
  return block;
}

void Member::count_held(std::size_t bytes) noexcept {
  held_ = {held_.blocks + 1, held_.bytes + bytes};
  if (held_.bytes > peak_.bytes) peak_ = held_;
}

// A loop that holds a few blocks at a time never trims, however large they are.
void Member::count_ended(std::size_t bytes) noexcept {
  held_ = {held_.blocks - 1, held_.bytes - bytes};
  if (trims_ && has_joined() && held_.bytes <= peak_.bytes / 4 &&
      peak_.blocks >= held_.blocks + 32 && peak_.bytes >= held_.bytes + 64 * MiB) {
    peak_ = held_;
    (void)pool_.reclaim();
    (void)pool_.trim();
  }
}

void bind_member(py::module_& module) {
  py::class_<Member, std::shared_ptr<Member>>(module, "Member")
      .def_property_readonly("id", [](const Member& self) { return py::bytes{self.id()}; })
      .def_property_readonly("origin", [](const Member& self) { return to_bytes(self.origin); })
      .def("descriptor", descriptor_of)
      .def("stats", stats_of)
      .def("trim_automatically", &Member::trim_automatically)
      .def("allocate",
           [](const std::shared_ptr<Member>& self, std::size_t size, py::handle timeout) {
             return Slice::of(self, self->allocate(size, to_timeout(timeout)).value(), 0, size);
           })
      .def("reclaim",
           [](Member& self) {
             return without_gil([&pool = self.pool()] { return pool.reclaim(); }).value();
           })
      .def("trim", [](Member& self) {
        return without_gil([&pool = self.pool()] { return pool.trim(); }).value();
      });

  module.def("joined", find_member);
  module.def("create", [](std::size_t size, const std::string& name, const std::string& path) {
    const PoolOptions options{.size = size, .shared = true, .path = path, .name = name};
    const bool anonymous = name.empty() && path.empty();
    return open_member(
        [&] { return anonymous ? Pool::create(options) : Pool::join_or_create(options); });
  });
  module.def("find",
             [](const std::string& name) { return open_member([&] { return Pool::find(name); }); });
  module.def("open",
             [](const std::string& path) { return open_member([&] { return Pool::open(path); }); });
  module.def("attach", [](py::handle descriptor) {
    const HeldBuffer wire{descriptor};
    auto member = open_member([&] { return Pool::attach(wire.bytes()); });
    if (member->origin.empty()) member->origin.assign(wire.bytes().begin(), wire.bytes().end());
    return member;
  });
}

}  // namespace pinyard::python
