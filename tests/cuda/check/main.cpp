// gpu-check: the GPU tests, probes and benchmark in one program that needs only a driver.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "base/format.hpp"
#include "cuda/check/check.hpp"
#include "cuda/gpu.hpp"

namespace pinyard::test {
namespace {

constexpr const char* usage =
    "usage: gpu-check [tests] [probes] [benchmark] [TEXT...]\n"
    "Runs those parts, and the tests whose names contain a TEXT; by default, everything.\n"
    "The GPUs should be otherwise idle: some tests count free memory.\n";

constexpr int skipped_status = 77;

class QuietListener final : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (part.skipped()) std::printf("        %s\n", part.message());
    if (part.failed()) std::printf("        line %d: %s\n", part.line_number(), part.message());
  }
};

bool show_driver() {
  const Card card;
  return in_child([] {
    int version = 0;
    CU(cuDriverGetVersion(&version));
    std::printf("driver for CUDA %d.%d\n", version / 1000, version % 1000 / 10);
    for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
      char name[100];
      CU(cuDeviceGetName(name, sizeof name, ordinal));
      std::printf("GPU %d: %s\n", ordinal, name);
    }
  });
}

std::vector<std::string> test_names() {
  std::vector<std::string> names;
  const auto& all = *testing::UnitTest::GetInstance();
  for (int s = 0; s < all.total_test_suite_count(); ++s) {
    const testing::TestSuite& suite = *all.GetTestSuite(s);
    for (int t = 0; t < suite.total_test_count(); ++t) {
      names.push_back(concat(suite.name(), ".", suite.GetTestInfo(t)->name()));
    }
  }
  return names;
}

bool run_test(const std::string& name) {
  Child child{[&](Link&) {
    ::alarm(150);
    GTEST_FLAG_SET(filter, name);
    const int failed = RUN_ALL_TESTS();
    const bool skipped = testing::UnitTest::GetInstance()->skipped_test_count() > 0;
    std::fflush(nullptr);
    ::_exit(skipped ? skipped_status : failed);
  }};
  const int status = child.wait();
  const bool skipped = WIFEXITED(status) && WEXITSTATUS(status) == skipped_status;
  std::printf("%-7s %s\n", skipped ? "skipped" : status == 0 ? "ok" : "FAILED", name.c_str());
  return skipped || status == 0;
}

int run_check(const std::vector<std::string>& words) {
  const auto asked = [&](const char* part) {
    return words.empty() || std::count(words.begin(), words.end(), part) > 0;
  };
  std::vector<std::string> names = test_names();
  std::erase_if(names, [&](const std::string& name) {
    const auto in_name = [&](const std::string& word) { return name.find(word) != name.npos; };
    return !asked("tests") && std::none_of(words.begin(), words.end(), in_name);
  });
  if (names.empty() && !asked("probes") && !asked("benchmark")) {
    std::fputs(usage, stderr);
    return 2;
  }
  if (!show_driver()) {
    std::fputs("gpu-check: the CUDA driver has no GPU to check\n", stderr);
    return 1;
  }
  auto failures = std::count_if(names.begin(), names.end(), std::not_fn(run_test));
  if (asked("probes") && !run_probes()) ++failures;
  if (asked("benchmark") && !run_benchmark()) ++failures;
  std::printf("\n%td failed\n", failures);
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace pinyard::test

int main(int count, char** arguments) {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  if (std::count(words.begin(), words.end(), "--help") > 0) {
    std::fputs(pinyard::test::usage, stdout);
    return 0;
  }
  testing::InitGoogleTest();
  auto& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new pinyard::test::QuietListener);
  return pinyard::test::run_check(words);
}
