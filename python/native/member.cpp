#include "member.hpp"

#include <pybind11/stl.h>

#include <map>

#include "bindings.hpp"
#include "reference.hpp"

namespace pinyard::python {
namespace {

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

std::shared_ptr<Member> create(std::size_t size, const std::string& name, const std::string& path,
                               bool elastic, bool any_owner, py::handle linger) {
  PoolOptions options{.size = size, .shared = true, .path = path, .name = name};
  options.elastic = elastic;
  options.any_owner = any_owner;
  options.linger = to_timeout(linger);
  const bool anonymous = name.empty() && path.empty();
  return open_member(
      [&] { return anonymous ? Pool::create(options) : Pool::join_or_create(options); });
}

py::tuple stats_of(Member& member) {
  const PoolStats stats = without_gil([&pool = member.pool()] { return pool.stats(); });
  return py::make_tuple(stats.capacity, stats.used, stats.in_transit, stats.members);
}

// With a timeout of zero, a full pool is `exhausted`.
PyBlock allocate(const std::shared_ptr<Member>& member, std::size_t size, py::handle seconds) {
  const nanoseconds timeout = to_timeout(seconds);
  if (size == 0) return {};
  Pool& pool = member->pool();
  const auto within = [&](nanoseconds wait) { return pool.allocate(size, 0, wait); };
  Result<Block> block = size < large_size ? within({}) : without_gil([&] { return within({}); });
  if (timed_out(block)) {
    block = timeout.count() == 0 ? without_gil([&] { return pool.allocate(size); })
                                 : wait_until(Deadline{timeout}, within);
  }
  return PyBlock::of(member, std::move(block).value());
}

// The last quarter of the pool is left to backlogs and to the smallest messages. So however much
// waits in one queue, the others can go on.
std::optional<PyBlock> allocate_if_spare(const std::shared_ptr<Member>& member, std::size_t size) {
  Pool& pool = member->pool();
  const Buffer extent = pool.extent();
  const std::size_t spare = extent.size() - extent.size() / 4;
  if (size > spare) return std::nullopt;
  const auto attempt = [&] { return pool.allocate(size, 0, std::chrono::milliseconds{1}); };
  Result<Block> block = size < large_size ? pool.allocate(size, 0, {}) : without_gil(attempt);
  if (!block || block->buffer().address() - extent.address() > spare - size) return std::nullopt;
  return PyBlock::of(member, std::move(*block));
}

void linger_in_all() {
  std::vector<std::shared_ptr<Member>> all;  // the table may change while we wait
  all.reserve(members.size());
  for (const auto& [id, member] : members) all.push_back(member.lock());
  for (const std::shared_ptr<Member>& member : all) member->linger();
}

}  // namespace

std::shared_ptr<Member> Member::of(Pool pool) {
  std::shared_ptr<Member> member = find_member(id_of(pool));
  if (!member) {
    member = std::make_shared<Member>(std::move(pool));
    members[member->id_] = member;
  } else if (member->forks_ != fork_count) {
    member->pool_ = std::move(pool);
    member->forks_ = fork_count;
  }
  return member;
}

Member::Member(Pool pool) : pool_{std::move(pool)}, id_{id_of(pool_)}, forks_{fork_count} {
  watch_forks();
  // From now on we let others attach, also by the descriptor of a child that has since ended.
  (void)pool_.descriptor();
}

// Blocks and channel ends go before their Member, so it is here that a named pool lingers.
Member::~Member() {
  members.erase(id_);
  without_gil([this] {
    pool_.reset();
    return true;
  });
}

// The inherited Pool leaves its mapping behind, so inherited arrays keep their addresses.
Result<void> Member::join() {
  if (forks_ == fork_count) return {};
  Result<Pool> joined = Pool::attach(pool_.descriptor());
  if (!joined) return joined.error();
  pool_ = std::move(*joined);
  forks_ = fork_count;
  return {};
}

void Member::linger() {
  if (forks_ != fork_count) return;
  without_gil([this] {
    pool_.linger();
    return true;
  });
}

Pool& Member::pool() {
  join().value();
  return pool_;
}

void bind_member(py::module_& module) {
  py::class_<Member, std::shared_ptr<Member>>(module, "Member")
      .def_property_readonly("id", [](const Member& self) { return py::bytes{self.id()}; })
      .def("capacity", [](Member& self) { return self.pool().extent().size(); })
      .def("descriptor", [](Member& self) { return to_bytes(self.pool().descriptor()); })
      .def("stats", stats_of)
      .def("allocate", allocate)
      .def("allocate_if_spare", allocate_if_spare)
      .def("remove_channel",
           [](Member& self, const std::string& name) {
             return without_gil([&, &pool = self.pool()] { return pool.remove_channel(name); })
                 .value();
           })
      .def("reclaim",
           [](Member& self) {
             return without_gil([&pool = self.pool()] { return pool.reclaim(); }).value();
           })
      .def("trim", [](Member& self) {
        return without_gil([&pool = self.pool()] { return pool.trim(); }).value();
      });

  module.def("linger_in_all", linger_in_all);
  module.def("joined", find_member);
  module.def("create", create, py::arg("size"), py::kw_only(), py::arg("name") = "",
             py::arg("path") = "", py::arg("elastic") = false, py::arg("any_owner") = false,
             py::arg("linger") = 0);
  module.def("find",
             [](const std::string& name) { return open_member([&] { return Pool::find(name); }); });
  module.def("open", [](const std::string& path, bool any_owner) {
    return open_member([&] { return Pool::open(path, {.any_owner = any_owner}); });
  });
  module.def("attach", [](py::handle descriptor) {
    const HeldBuffer wire{descriptor};
    return open_member([&] { return Pool::attach(wire.bytes()); });
  });
}

}  // namespace pinyard::python
