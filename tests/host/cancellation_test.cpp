#include <pthread.h>

#include <pinyard/pinyard.h>

#include "host/workload.hpp"

namespace pinyard::test {
namespace {

// With the request pending from the start, any cancellation point inside the library would act.
void expect_cancelled_only_after(const std::function<void()>& calls) {
  struct Job {
    const std::function<void()>& calls;
    bool finished = false;
  } job{calls};
  const auto run = [](void* argument) -> void* {
    ::pthread_cancel(::pthread_self());
    static_cast<Job*>(argument)->calls();
    static_cast<Job*>(argument)->finished = true;
    ::pthread_testcancel();
    return nullptr;
  };
  pthread_t thread{};
  void* outcome = nullptr;
  ASSERT_EQ(::pthread_create(&thread, nullptr, run, &job), 0);
  ::pthread_join(thread, &outcome);
  EXPECT_TRUE(job.finished);
  EXPECT_EQ(outcome, PTHREAD_CANCELED);
}

TEST(Cancellation, WaitsForTheApplicationsOwnCancellationPoint) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  expect_cancelled_only_after([&] { const Workload workload{path}; });
}

TEST(Cancellation, SparesTheLogAndCheckpoints) {
  const TempFolder folder;
  const std::string path = folder / "pool";
  EXPECT_TRUE(in_child([&] {
    expect_cancelled_only_after([&] {
      set_log_callback([](LogLevel, const char*, void*) { ::usleep(1); });
      must(configure("log.level=debug, cache.print_stats=on"));
      Workload workload{path};
      workload.view.reset();
      must(checkpoint(Checkpoint::prepare));
      must(checkpoint(Checkpoint::restart));
    });
  }));
}

TEST(Cancellation, SparesTheCInterfaceAndItsCallbacks) {
  pinyard_status status = PINYARD_OK;
  const auto check = [&](pinyard_status each) { status = std::max(status, each); };
  expect_cancelled_only_after([&] {
    pinyard_registrar registrar{.struct_size = sizeof registrar, .key_size = 4};
    registrar.pin = [](auto...) -> pinyard_status { return ::usleep(1), PINYARD_OK; };
    registrar.unpin = [](auto...) { ::usleep(1); };
    registrar.destroy = [](auto...) { ::usleep(1); };
    std::vector<char> bytes(4096);
    pinyard_cache* cache = nullptr;
    pinyard_registration* registration = nullptr;
    check(pinyard_cache_create(&registrar, nullptr, &cache));
    check(pinyard_cache_acquire(cache, bytes.data(), bytes.size(), PINYARD_ACCESS_ALL, nullptr,
                                &registration, nullptr));
    pinyard_cache_destroy(cache);
    pinyard_registration_release(registration);

    pinyard_endpoint* endpoint = nullptr;
    pinyard_peer* peer = nullptr;
    std::size_t size = 0;
    check(pinyard_endpoint_create(nullptr, &endpoint));
    const void* address = pinyard_endpoint_address(endpoint, &size);
    check(pinyard_endpoint_connect(endpoint, address, size, &peer));
    pinyard_endpoint_destroy(endpoint);
    pinyard_peer_destroy(peer);
  });
  EXPECT_EQ(status, PINYARD_OK);
}

}  // namespace
}  // namespace pinyard::test
