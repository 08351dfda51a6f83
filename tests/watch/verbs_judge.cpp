#include <algorithm>

#include <pinyard/registrars/verbs.hpp>

#include "support/loopback.hpp"
#include "support/results.hpp"
#include "watch/judge.hpp"

namespace pinyard::test {
namespace {

class VerbsJudge final : public JudgeWithCache<VerbsRegistrar::Key> {
 public:
  explicit VerbsJudge(Watch mode) {
    cache_ = must(make_cache(VerbsRegistrar{link_.domain()}, {.watch = mode}));
    // A registration of its own, so that the judge's side of a transfer is never in doubt.
    near_end_ = must(cache_.acquire(staging_.bytes(), Access::local_write, {.keep = Keep::bypass}));
  }
  ~VerbsJudge() override {
    near_end_.reset();
    cache_.reset();
  }

 private:
  void exchange(Bytes memory, Bytes seen, Bytes news) override {
    const auto far_end = must(cache_.acquire(memory, Access::all));
    const Bytes staging = staging_.bytes().first(memory.size());
    const auto transfer = [&](ibv_wr_opcode operation) {
      return link_.transfer(operation, staging, near_end_.key().lkey, memory.data(),
                            far_end.key().rkey);
    };
    ASSERT_EQ(transfer(IBV_WR_RDMA_READ), IBV_WC_SUCCESS);
    std::ranges::copy(staging, seen.begin());
    std::ranges::copy(news.first(memory.size()), staging.begin());
    ASSERT_EQ(transfer(IBV_WR_RDMA_WRITE), IBV_WC_SUCCESS);
  }

  Loopback link_;
  Plot staging_{largest};
  Registration<VerbsRegistrar::Key> near_end_;
};

}  // namespace

std::unique_ptr<Judge> make_verbs_judge(Watch mode) { return std::make_unique<VerbsJudge>(mode); }

}  // namespace pinyard::test
