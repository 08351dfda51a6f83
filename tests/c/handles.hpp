// C handles that end with their scope, and assertions on statuses.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include <pinyard/pinyard.h>

#define ASSERT_C_OK(call) ASSERT_EQ(call, PINYARD_OK) << pinyard_last_error()
#define EXPECT_C_OK(call) EXPECT_EQ(call, PINYARD_OK) << pinyard_last_error()
#define EXPECT_C_FAILS(...) EXPECT_TRUE(::pinyard::test::failed_in_c(__VA_ARGS__))

namespace pinyard::test {

inline testing::AssertionResult failed_in_c(pinyard_status status, pinyard_status expected,
                                            std::string_view words = {}) {
  const std::string_view message = pinyard_last_error();
  if (status == expected && message.find(words) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << pinyard_status_name(status) << ": " << message;
}

template <class Handle, void (*end)(Handle*)>
class Scoped {
 public:
  Scoped() = default;
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { reset(); }

  operator Handle*() const { return handle_; }
  Handle** out() { return &handle_; }
  void reset() { end(std::exchange(handle_, nullptr)); }

 private:
  Handle* handle_ = nullptr;
};

using CCache = Scoped<pinyard_cache, pinyard_cache_destroy>;
using CRegistration = Scoped<pinyard_registration, pinyard_registration_release>;
using CPool = Scoped<pinyard_pool, pinyard_pool_destroy>;
using CBlock = Scoped<pinyard_block, pinyard_block_free>;
using CSender = Scoped<pinyard_sender, pinyard_sender_destroy>;
using CReceiver = Scoped<pinyard_receiver, pinyard_receiver_destroy>;
using CEndpoint = Scoped<pinyard_endpoint, pinyard_endpoint_destroy>;
using CExport = Scoped<pinyard_export, pinyard_export_destroy>;
using CPeer = Scoped<pinyard_peer, pinyard_peer_destroy>;
using CView = Scoped<pinyard_view, pinyard_view_destroy>;

template <class Key>
const Key& key_of(const CRegistration& registration) {
  return *static_cast<const Key*>(pinyard_registration_key(registration));
}

}  // namespace pinyard::test
