// The order of a checkpoint's phases, with participants that only take notes.
#include "checkpoints/checkpoint.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "os/identity.hpp"
#include "support/child.hpp"
#include "support/results.hpp"

namespace pinyard::test {
namespace {

using checkpoints::Enrolment;
using checkpoints::Stage;

struct Noting final : checkpoints::Participant {
  Noting(std::string& shared_notes, char own_name, Stage stage = Stage::object)
      : notes{shared_notes}, name{own_name}, enrolment{must(Enrolment::create(*this, stage))} {}

  Result<void> freeze() override { return note("freeze"), freezing; }
  void thaw() noexcept override { note("thaw"); }
  void suspend() noexcept override { note("suspend"), on_suspend(); }
  Result<void> resume(bool restarted) override {
    return note(restarted ? "restart" : "resume"), resuming;
  }
  void note(const std::string& call) { notes += call + ":" + name + " "; }

  std::string& notes;
  char name;
  Result<void> freezing;
  Result<void> resuming;
  std::function<void()> on_suspend = [] {};
  Enrolment enrolment;
};

TEST(Checkpoint, ServicesStopLastAndStartFirst) {
  std::string notes;
  const Noting service{notes, 's', Stage::service};
  const Noting object{notes, 'o'};
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  EXPECT_EQ(std::exchange(notes, ""), "freeze:o freeze:s suspend:o suspend:s ");
  ASSERT_OK(checkpoint(Checkpoint::resume));
  EXPECT_EQ(notes, "resume:s resume:o thaw:s thaw:o ");
}

TEST(Checkpoint, ARefusalThawsThoseBeforeItAndSuspendsNobody) {
  std::string notes;
  const Noting first{notes, 'a'};
  Noting second{notes, 'b'};
  const Noting third{notes, 'c'};
  second.freezing = Error{Errc::busy, "held"};
  EXPECT_FAILS(checkpoint(Checkpoint::prepare), Errc::busy, "held");
  EXPECT_EQ(notes, "freeze:a freeze:b thaw:a ");
  EXPECT_FAILS(checkpoint(Checkpoint::resume), Errc::invalid);
}

TEST(Checkpoint, StepsOutOfOrderAreRefused) {
  std::string notes;
  Noting early{notes, 'e'};
  EXPECT_FAILS(checkpoint(Checkpoint::restart), Errc::invalid, "after checkpoint(prepare)");
  EXPECT_FAILS(checkpoint(static_cast<Checkpoint>(3)), Errc::invalid);
  early.on_suspend = [] { EXPECT_FAILS(checkpoint(Checkpoint::resume), Errc::busy); };
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  EXPECT_FAILS(checkpoint(Checkpoint::prepare), Errc::invalid, "already prepared");
  EXPECT_FAILS(Enrolment::create(early), Errc::busy, "prepared for a checkpoint");
  ASSERT_OK(checkpoint(Checkpoint::resume));
}

TEST(Checkpoint, OnlyRestartTakesANewIdentity) {
  const os::Identity first = os::identity();
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  ASSERT_OK(checkpoint(Checkpoint::resume));
  EXPECT_EQ(os::identity().nonce, first.nonce);
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  ASSERT_OK(checkpoint(Checkpoint::restart));
  EXPECT_NE(os::identity().nonce, first.nonce);
}

TEST(Checkpoint, OneThatCannotResumeHoldsNoOtherBack) {
  std::string notes;
  const Noting first{notes, 'a'};
  Noting second{notes, 'b'};
  second.resuming = Error{Errc::exhausted, "no thread"};
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  notes.clear();
  EXPECT_FAILS(checkpoint(Checkpoint::restart), Errc::exhausted, "no thread");
  EXPECT_EQ(notes, "restart:b restart:a thaw:b thaw:a ");
}

TEST(Checkpoint, AParticipantMayEndAnotherAndItself) {
  std::string notes;
  Noting first{notes, 'a'};
  Noting second{notes, 'b'};
  first.on_suspend = [&] {
    std::jthread{[&] { second.enrolment.reset(); }}.join();
    first.enrolment.reset();
  };
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  ASSERT_OK(checkpoint(Checkpoint::resume));
  EXPECT_EQ(notes, "freeze:a freeze:b suspend:a ");
}

TEST(Checkpoint, LeavingWaitsForTheCallInProgress) {
  std::string notes;
  Noting leaver{notes, 'l'};
  std::atomic<bool> left = false;
  std::jthread leaving;
  leaver.on_suspend = [&] {
    leaving = std::jthread{[&] { leaver.enrolment.reset(), left = true; }};
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
    EXPECT_FALSE(left);
  };
  ASSERT_OK(checkpoint(Checkpoint::prepare));
  leaving.join();
  ASSERT_OK(checkpoint(Checkpoint::resume));
}

TEST(Checkpoint, AForkedChildLeavesItsParentsObjectsAlone) {
  std::string notes;
  const Noting parents{notes, 'p'};
  EXPECT_TRUE(in_child([&] {
    EXPECT_OK(checkpoint(Checkpoint::prepare));
    EXPECT_EQ(notes, "");
  }));
}

}  // namespace
}  // namespace pinyard::test
