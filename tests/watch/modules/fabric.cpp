// libfabric's own cache, which its verbs provider uses.
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include <cstdlib>
#include <cstring>

#include "watch/modules/neighbour.hpp"

namespace {
fid_fabric* fabric = nullptr;
fid_domain* domain = nullptr;
}  // namespace

bool neighbour_start() {
  setenv("FI_PROVIDER", "verbs", 1);
  setenv("FI_MR_CACHE_MONITOR", "memhooks", 1);
  fi_info* hints = fi_allocinfo();
  hints->fabric_attr->prov_name = strdup("verbs");
  hints->ep_attr->type = FI_EP_MSG;
  hints->mode = ~std::uint64_t{0};
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  fi_info* found = nullptr;
  const bool started = fi_getinfo(FI_VERSION(1, 15), nullptr, nullptr, 0, hints, &found) == 0 &&
                       fi_fabric(found->fabric_attr, &fabric, nullptr) == 0 &&
                       fi_domain(fabric, found, &domain, nullptr) == 0;
  fi_freeinfo(found);
  fi_freeinfo(hints);
  return started;
}

std::uint64_t neighbour_register(void* page) {
  fid_mr* region = nullptr;
  if (fi_mr_reg(domain, page, 4096, FI_REMOTE_READ, 0, 0, 0, &region, nullptr) != 0) std::abort();
  const std::uint64_t key = fi_mr_key(region);
  fi_close(&region->fid);
  return key;
}

void neighbour_stop() {
  fi_close(&domain->fid);
  fi_close(&fabric->fid);
}
