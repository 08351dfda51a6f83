// An endpoint that lends 10,000 blocks of a pool to itself, or so many times that.
#include <vector>

#include <pinyard/pool.hpp>
#include <pinyard/share.hpp>

#include "scale/job.hpp"

namespace bench {
namespace {

struct Lending {
  static constexpr std::size_t block_size = 64;

  explicit Lending(const Job& job) : count(10'000 * job.times()) {
    for (pinyard::Block& block : blocks) block = pool.allocate(block_size).value();
  }

  void share_all() {
    for (std::size_t index = 0; index < count; ++index) {
      loans[index] = endpoint.share(blocks[index].buffer(), pinyard::Access::remote_read).value();
    }
  }

  std::size_t count;
  pinyard::Pool pool = pinyard::Pool::create({.size = 64 << 20, .shared = true}).value();
  std::vector<pinyard::Block> blocks{count};
  pinyard::Endpoint endpoint = pinyard::Endpoint::create().value();
  pinyard::Peer peer = endpoint.connect(endpoint.address()).value();
  std::vector<pinyard::Export> loans{count};
};

void share_blocks(Job& job) {
  Lending lending{job};
  job.time(lending.count, [&] { lending.share_all(); });
}

void view_exports(Job& job) {
  Lending lending{job};
  lending.share_all();
  std::vector<pinyard::View> views(lending.count);
  const auto view = [&](std::size_t index) {
    views[index] =
        lending.peer.map(lending.loans[index].handle(), pinyard::Access::remote_read).value();
  };
  view(0);  // maps the pool
  job.time_each(lending.count, view);
}

void revoke_exports(Job& job) {
  Lending lending{job};
  lending.share_all();
  job.time_each(lending.count, [&](std::size_t index) {
    lending.loans[index].revoke(std::chrono::seconds{10}).value();
    lending.loans[index].reset();
  });
}

}  // namespace

void add_export_jobs() {
  add_job("share", share_blocks);
  add_job("view", view_exports);
  add_job("revoke", revoke_exports);
}

}  // namespace bench
