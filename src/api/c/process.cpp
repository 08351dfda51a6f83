#include <cstring>

#include <pinyard/process.hpp>

#include "api/c/edge.hpp"
#include "api/log_callback.hpp"

using namespace pinyard;

static_assert(c::same(PINYARD_LOG_ERROR, log::Level::error) &&
              c::same(PINYARD_LOG_WARNING, log::Level::warning) &&
              c::same(PINYARD_LOG_INFO, log::Level::info) &&
              c::same(PINYARD_LOG_DEBUG, log::Level::debug));
static_assert(c::same(PINYARD_CHECKPOINT_PREPARE, Checkpoint::prepare) &&
              c::same(PINYARD_CHECKPOINT_RESUME, Checkpoint::resume) &&
              c::same(PINYARD_CHECKPOINT_RESTART, Checkpoint::restart));

const char* pinyard_version(void) { return PINYARD_VERSION; }

pinyard_status pinyard_configure(const char* settings) {
  return c::run([&] { return configure(c::text_from(settings)); });
}

pinyard_status pinyard_describe(char** json) {
  return c::run([&]() -> Result<void> {
    PINYARD_TRY(c::require(json, "the place for the text"));
    const std::string text = describe();
    *json = text.empty() ? nullptr : ::strdup(text.c_str());
    if (*json == nullptr) return Error::literal(Errc::exhausted, "out of memory for a description");
    return {};
  });
}

void pinyard_set_log_callback(pinyard_log_callback callback, void* context) {
  api::route_log(callback, context);
}

pinyard_status pinyard_checkpoint(pinyard_checkpoint_step step) {
  return c::run([&] { return checkpoint(static_cast<Checkpoint>(step)); });
}
