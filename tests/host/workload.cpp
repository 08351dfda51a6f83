#include "host/workload.hpp"

namespace pinyard::test {

Workload::Workload(const std::string& pool_file)
    : path{pool_file},
      in_file{must(Pool::create({.size = MiB, .path = path}))},
      anonymous{must(Pool::create({.size = 8 * MiB, .shared = true}))},
      sender{must(anonymous.sender("jobs"))},
      receiver{must(anonymous.receiver("jobs"))},
      cache{must(make_cache(SleepyRegistrar{}))},
      endpoint{must(Endpoint::create())},
      peer{must(endpoint.connect(endpoint.address()))},
      block{must(anonymous.allocate(4096))},
      loan{must(endpoint.share(block.buffer(), Access::remote_read))},
      view{must(peer.map(loan.handle(), Access::remote_read))} {
  must(receiver.file_descriptor());
  run_once();
}

void Workload::run_once() {
  Pool reopened = must(Pool::open(path));
  must(reopened.check());
  Pool joined = must(Pool::attach(anonymous.descriptor()));
  Block job = must(joined.allocate(100));
  must(must(joined.sender("jobs")).send(job, 60s));
  must(receiver.receive(60s));
  (void)receiver.receive(1ms);
  must(joined.reclaim());
  must(joined.trim());

  const os::Mapping pages = must(os::Mapping::create({.size = 64 * KiB}));
  const Buffer buffer{pages.data(), pages.size()};
  for (const Keep keep : {Keep::while_held, Keep::cached}) {
    must(cache.acquire(buffer, Access::all, {.keep = keep}));
  }
  cache.evict();
  must(must(make_cache(SleepyRegistrar{})).acquire(buffer, Access::all));

  Endpoint relaying = must(Endpoint::create({.mechanisms = "relay", .path = path + ".socket"}));
  Export lent = must(relaying.share(buffer, Access::remote_read));
  Peer reader = must(endpoint.connect(relaying.address()));
  std::vector<std::byte> copied(buffer.size());
  must(reader.read(lent.handle(), 0, copied));
  must(lent.revoke(60s));

  Export viewed = must(endpoint.share(block.buffer(), Access::remote_read));
  const View held =
      must(must(endpoint.connect(endpoint.address())).map(viewed.handle(), Access::remote_read));
  (void)viewed.revoke(1ms);
  (void)describe();
}

}  // namespace pinyard::test
