/* Settings, logging and checkpoints. */
#ifndef PINYARD_C_PROCESS_H
#define PINYARD_C_PROCESS_H

#include <pinyard/c/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Such as "1.2.0". */
PINYARD_API const char* pinyard_version(void);

/* "xpmem.log_align=23"; beats the environment and the file. */
PINYARD_API pinyard_status pinyard_configure(const char* settings);
/* JSON: components, versions, priorities, settings, and why one is off. Pass it to free(). */
PINYARD_API pinyard_status pinyard_describe(char** json);

typedef enum pinyard_log_level PINYARD_ENUM_BASE {
  PINYARD_LOG_ERROR = 1,
  PINYARD_LOG_WARNING = 2,
  PINYARD_LOG_INFO = 3,
  PINYARD_LOG_DEBUG = 4
} pinyard_log_level;

/* It may be called on any thread, and must not call pinyard. NULL restores standard error. */
typedef void (*pinyard_log_callback)(pinyard_log_level level, const char* message, void* context);
PINYARD_API void pinyard_set_log_callback(pinyard_log_callback callback, void* context);

typedef enum pinyard_checkpoint_step PINYARD_ENUM_BASE {
  PINYARD_CHECKPOINT_PREPARE = 0, /* drop what is idle, and stop the library's threads */
  PINYARD_CHECKPOINT_RESUME = 1,  /* carry on as the same process */
  PINYARD_CHECKPOINT_RESTART = 2  /* carry on under a new identity; old handles are stale */
} pinyard_checkpoint_step;

PINYARD_API pinyard_status pinyard_checkpoint(pinyard_checkpoint_step step);

#ifdef __cplusplus
}
#endif

#endif
