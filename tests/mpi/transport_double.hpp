// A double for one of Open MPI's transports: it makes an rcache, and counts what that asks of it.
#pragma once

#include "accelerator.hpp"
#include "opal.hpp"

#include <gtest/gtest.h>
#include <opal/mca/rcache/base/base.h>

#include <array>
#include <atomic>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>

namespace pinyard::test {

struct TransportRecord : mca_rcache_base_registration_t {
  std::array<int, 100> own;  // all equal to the serial number, until it is deregistered
  std::uint32_t flags_at_first;

  int serial() const { return own.front() == own.back() ? own.front() : -1; }
};

class TransportDouble {
 public:
  explicit TransportDouble(std::string name = "double") {
    mca_rcache_base_resources_t resources{name.data(), this, sizeof(TransportRecord), pin, unpin};
    rcache = mca_rcache_base_module_create("grdma", nullptr, &resources);
    if (rcache == nullptr) throw std::runtime_error{"no rcache"};
  }
  TransportDouble(const TransportDouble&) = delete;
  ~TransportDouble() { finalize(); }

  void finalize() {
    if (rcache != nullptr) mca_rcache_base_module_destroy(std::exchange(rcache, nullptr));
  }

  int status_of(void* address, std::size_t size, std::uint32_t flags = 0, int access = 0) const {
    mca_rcache_base_registration_t* record = nullptr;
    const int status = rcache->rcache_register(rcache, address, size, flags, access, &record);
    if (status == OPAL_SUCCESS) release(record);
    return status;
  }

  TransportRecord* hold(void* address, std::size_t size, std::uint32_t flags = 0,
                        int access = 0) const {
    mca_rcache_base_registration_t* record = nullptr;
    const int status = rcache->rcache_register(rcache, address, size, flags, access, &record);
    if (status != OPAL_SUCCESS) throw std::runtime_error{"status " + std::to_string(status)};
    return static_cast<TransportRecord*>(record);
  }

  void release(mca_rcache_base_registration_t* record) const {
    EXPECT_EQ(rcache->rcache_deregister(rcache, record), OPAL_SUCCESS);
  }

  // Registers and releases. Returns the serial number of the registration that served.
  int use(void* address, std::size_t size, std::uint32_t flags = 0, int access = 0) const {
    return serial_and_release(hold(address, size, flags, access));
  }

  // 0 if there is none.
  int find(void* address, std::size_t size) const {
    mca_rcache_base_registration_t* record = nullptr;
    EXPECT_EQ(rcache->rcache_find(rcache, address, size, &record), OPAL_SUCCESS);
    return record != nullptr ? serial_and_release(static_cast<TransportRecord*>(record)) : 0;
  }

  bool is_served_by_pinyard() const {
    return rcache->rcache_component->rcache_version.mca_component_major_version !=
           OPAL_MAJOR_VERSION;
  }

  bool evict() const { return rcache->rcache_evict(rcache); }

  mca_rcache_base_module_t* rcache = nullptr;
  std::function<int(TransportRecord&)> on_pin = [](TransportRecord&) { return OPAL_SUCCESS; };
  std::function<void(TransportRecord&)> on_unpin = [](TransportRecord&) {};
  std::atomic<int> pins{0};
  std::atomic<int> live{0};

 private:
  int serial_and_release(TransportRecord* record) const {
    const int serial = record->serial();
    release(record);
    return serial;
  }

  static int pin(void* data, void* base, std::size_t size, mca_rcache_base_registration_t* reg) {
    auto& self = *static_cast<TransportDouble*>(data);
    auto& record = *static_cast<TransportRecord*>(reg);
    EXPECT_EQ(record.rcache, self.rcache);
    EXPECT_EQ(record.base, base);
    EXPECT_EQ(record.bound, record.base + size - 1);
    if (const int status = self.on_pin(record); status != OPAL_SUCCESS) return status;
    record.own.fill(++self.pins);
    record.flags_at_first = record.flags;
    ++self.live;
    return OPAL_SUCCESS;
  }

  static int unpin(void* data, mca_rcache_base_registration_t* reg) {
    auto& self = *static_cast<TransportDouble*>(data);
    auto& record = *static_cast<TransportRecord*>(reg);
    EXPECT_GT(record.serial(), 0);
    self.on_unpin(record);
    record.own.fill(-1);
    --self.live;
    return OPAL_SUCCESS;
  }
};

}  // namespace pinyard::test
