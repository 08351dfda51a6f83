// Comes before any other of Open MPI's internal headers: some of these do not declare C linkage.
#pragma once

#include <opal_config.h>

extern "C" {
#include <opal/constants.h>
#include <opal/mca/base/mca_base_framework.h>
#include <opal/mca/base/mca_base_var.h>
#include <opal/mca/mca.h>
#if OPAL_MAJOR_VERSION >= 5
#include <opal/mca/threads/thread_usage.h>
// This one opens C linkage twice, and closes it once.
#pragma push_macro("BEGIN_C_DECLS")
#pragma push_macro("END_C_DECLS")
#undef BEGIN_C_DECLS
#undef END_C_DECLS
#define BEGIN_C_DECLS
#define END_C_DECLS
#include <opal/util/event.h>
#pragma pop_macro("END_C_DECLS")
#pragma pop_macro("BEGIN_C_DECLS")
#else
#include <opal/threads/thread_usage.h>
#endif
#include <opal/mca/mpool/mpool.h>
}
