// A registrar for RDMA memory regions. Link with libibverbs (rdma-core 34 or later).
#pragma once

#include <infiniband/verbs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>

#include <pinyard/detail/dma_buf.hpp>
#include <pinyard/registrar.hpp>

namespace pinyard {

namespace detail {
constexpr unsigned verbs_flags(const PinRequest& request) noexcept {
  const auto flag_if = [&](Access any, unsigned flag) {
    return (request.access & any) != Access::none ? flag : 0U;
  };
  // Verbs refuses remote writes and atomics without local writes.
  const Access writes = Access::local_write | Access::remote_write | Access::remote_atomic;
  return flag_if(writes, IBV_ACCESS_LOCAL_WRITE) |
         flag_if(Access::remote_read, IBV_ACCESS_REMOTE_READ) |
         flag_if(Access::remote_write, IBV_ACCESS_REMOTE_WRITE) |
         flag_if(Access::remote_atomic, IBV_ACCESS_REMOTE_ATOMIC) |
         (request.strong_ordering ? 0U : unsigned{IBV_ACCESS_RELAXED_ORDERING}) |
         (request.tag & (IBV_ACCESS_MW_BIND | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB));
}
}  // namespace detail

// Borrows the protection domain, which must outlive the cache and every registration. Regions are
// addressed by virtual address, and order writes strictly unless the request asks otherwise.
// IBV_ACCESS_MW_BIND, IBV_ACCESS_ON_DEMAND and IBV_ACCESS_HUGETLB in AcquireOptions::tag are passed
// on as access flags. Its other bits only keep entries apart.
class VerbsRegistrar {
 public:
  struct Key {
    ibv_mr* region = nullptr;
    std::uint32_t lkey = 0;
    std::uint32_t rkey = 0;
  };

  explicit VerbsRegistrar(ibv_pd* domain) noexcept : domain_(domain) {}

  [[nodiscard]] Result<Key> pin(const PinRequest& request) const noexcept {
    if (domain_ == nullptr) {
      return Error(Errc::invalid, "the verbs registrar has no protection domain");
    }
    const Buffer& range = request.range;
    const unsigned flags = detail::verbs_flags(request);
    int refusal = 0;
    ibv_mr* region =
        range.memory() == Memory::cuda ? register_dma_buf(range, flags, refusal) : nullptr;
    if (refusal == ENOMEM) {
      return Error(
          Errc::exhausted,
          "ibv_reg_dmabuf_mr: the GPU's BAR1 window, or the adapter, is full; release other "
          "registrations of GPU memory (`nvidia-smi -q -d MEMORY` shows BAR1)",
          ENOMEM);
    }
    if (region == nullptr) {
      // For GPU memory this needs a peer-memory module, such as nvidia-peermem.
      region = ibv_reg_mr_iova2(domain_, reinterpret_cast<void*>(range.address()), range.size(),
                                range.address(), flags);
    }
    if (region == nullptr) return failure(errno, flags);
    return Key{region, region->lkey, region->rkey};
  }

  static void unpin(const Key& key) noexcept { ibv_dereg_mr(key.region); }

  [[nodiscard]] RegistrarLimits limits() const noexcept {
    ibv_device_attr device{};
    if (domain_ == nullptr || ibv_query_device(domain_->context, &device) != 0) {
      return {};
    }
    return {.max_entries = static_cast<std::size_t>(std::max(device.max_mr, 0)),
            .max_entry_bytes = device.max_mr_size};
  }

 private:
  static Error failure(int code, unsigned flags) noexcept {
    if ((flags & IBV_ACCESS_ON_DEMAND) != 0 && (code == EINVAL || code == EOPNOTSUPP)) {
      return {Errc::unsupported,
              "ibv_reg_mr: the adapter has no on-demand paging for this memory; take "
              "IBV_ACCESS_ON_DEMAND out of the tag",
              code};
    }
    return pin_error("ibv_reg_mr", code);
  }

  // Null where the GPU's driver has no dma-buf, or the adapter refuses it with the errno `refusal`.
  [[nodiscard]] ibv_mr* register_dma_buf(const Buffer& range, unsigned flags,
                                         int& refusal) const noexcept {
    const Result<detail::DmaBuf> exported = detail::export_dma_buf(range);
    if (!exported) {
      return nullptr;
    }
    ibv_mr* region = ibv_reg_dmabuf_mr(domain_, exported->offset, range.size(), range.address(),
                                       exported->descriptor, static_cast<int>(flags));
    refusal = region == nullptr ? errno : 0;
    close(exported->descriptor);  // the region keeps the dma-buf alive
    return region;
  }

  ibv_pd* domain_;
};

}  // namespace pinyard
