// A registrar for libfabric memory regions. Link with libfabric 1.9 or later.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <sys/uio.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include <pinyard/registrar.hpp>

namespace pinyard {

namespace detail {
constexpr std::uint64_t fabric_flags(Access access) noexcept {
  const auto flags_if = [&](Access any, std::uint64_t flags) {
    return (access & any) != Access::none ? flags : 0;
  };
  return FI_SEND | FI_WRITE | flags_if(Access::local_write, FI_RECV | FI_READ) |
         flags_if(Access::remote_read, FI_REMOTE_READ) |
         flags_if(Access::remote_write, FI_REMOTE_WRITE);
}
}  // namespace detail

// Borrows the domain, which must outlive the cache and every registration. Unless it is
// FI_THREAD_SAFE, pinyard's threads never call it, and the caller serialises the cache's calls too.
// Set FI_MR_CACHE_MAX_COUNT=0, or some providers put a cache of their own below this one.
class FabricRegistrar {
 public:
  struct Key {
    fid_mr* region = nullptr;
    void* descriptor = nullptr;  // for local buffers
    std::uint64_t remote_key = 0;
    std::uintptr_t origin = 0;

    // What a peer must name to reach `address`: providers want either it or an offset.
    [[nodiscard]] std::uint64_t remote_address(std::uintptr_t address) const noexcept {
      return address - origin;
    }
  };

  // `info` is what the domain was opened with, and is not kept. Providers whose mr_mode has
  // FI_MR_ENDPOINT need the `endpoint` to bind regions to.
  FabricRegistrar(fid_domain* domain, const fi_info& info, fid_ep* endpoint = nullptr) noexcept
      : domain_(domain),
        endpoint_(endpoint),
        mode_(info.domain_attr->mr_mode == basic_mode ? FI_MR_VIRT_ADDR | FI_MR_PROV_KEY
                                                      : info.domain_attr->mr_mode),
        key_bytes_(info.domain_attr->mr_key_size),
        thread_safe_(info.domain_attr->threading == FI_THREAD_SAFE) {}

  [[nodiscard]] Result<Key> pin(const PinRequest& request) const {
    const Buffer& range = request.range;
    if (domain_ == nullptr || ((mode_ & FI_MR_ENDPOINT) != 0 && endpoint_ == nullptr)) {
      return Error(Errc::invalid,
                   "the fabric registrar needs a domain, and with FI_MR_ENDPOINT an endpoint");
    }
    if (allows(request.access, Access::remote_atomic) &&
        !allows(request.access, Access::remote_read | Access::remote_write)) {
      return Error::literal(Errc::unsupported,
                            "libfabric allows atomics only with a key that also reads and writes; "
                            "add Access::remote_read and remote_write to the request");
    }
    fid_mr* region = nullptr;
    if (const int status = open_region(request, region); status != 0) {
      return failure("fi_mr_regattr", -status);
    }
    if (const int status = enable(region); status != 0) {
      fi_close(&region->fid);
      return failure("fi_mr_enable", -status);
    }
    return Key{region, fi_mr_desc(region), fi_mr_key(region),
               (mode_ & FI_MR_VIRT_ADDR) != 0 ? 0 : range.address()};
  }

  static void unpin(const Key& key) noexcept { fi_close(&key.region->fid); }

  // Not mr_cnt, which is only the provider's optimal number of regions. At its true limit it
  // answers with a shortage, and the cache evicts.
  [[nodiscard]] RegistrarLimits limits() const noexcept {
    return {.unpin_in_background = thread_safe_};
  }

 private:
  static constexpr int basic_mode = 1;  // FI_MR_BASIC, whose name libfabric 2 warns of

  int open_region(const PinRequest& request, fid_mr*& region) const noexcept {
    const iovec pages{reinterpret_cast<void*>(request.range.address()), request.range.size()};
    fi_mr_attr attributes{};
    attributes.mr_iov = &pages;
    attributes.iov_count = 1;
    attributes.access = detail::fabric_flags(request.access);
    if (request.range.memory() == Memory::cuda || request.range.memory() == Memory::cuda_managed) {
      attributes.iface = FI_HMEM_CUDA;
      attributes.device.cuda = request.range.device();
    }
    // Where the application picks keys, it may have taken some itself.
    int status = -FI_ENOKEY;
    for (int tries = 0; status == -FI_ENOKEY && tries < 65536; ++tries) {
      attributes.requested_key = (mode_ & FI_MR_PROV_KEY) != 0 ? 0 : next_key();
      status = fi_mr_regattr(domain_, &attributes, 0, &region);
    }
    return status;
  }

  int enable(fid_mr* region) const noexcept {
    if ((mode_ & FI_MR_ENDPOINT) == 0) {
      return 0;
    }
    const int status = fi_mr_bind(region, &endpoint_->fid, 0);
    return status != 0 ? status : fi_mr_enable(region);
  }

  // Keys are not reused soon, so that a peer's old key fails rather than reaches another buffer.
  [[nodiscard]] std::uint64_t next_key() const noexcept {
    static std::atomic<std::uint64_t> counter{1};
    const std::uint64_t key = counter.fetch_add(1, std::memory_order_relaxed);
    const bool narrow = key_bytes_ > 0 && key_bytes_ < sizeof key;
    return narrow ? key % (std::uint64_t{1} << (8 * key_bytes_)) : key;
  }

  static Error failure(const char* call, int code) {
    if (code < FI_ERRNO_OFFSET) {
      return pin_error(call, code);
    }
    return {code == FI_ENOKEY ? Errc::exhausted : Errc::system,
            std::string(call) + ": " + fi_strerror(code), code};
  }

  fid_domain* domain_;
  fid_ep* endpoint_;
  int mode_;
  std::size_t key_bytes_;
  bool thread_safe_;
};

}  // namespace pinyard
