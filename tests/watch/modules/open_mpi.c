/* Open MPI's grdma cache. In C, since its internal headers are not C++. */
#include <opal_config.h>

#include <opal/mca/rcache/base/base.h>
#include <opal/runtime/opal.h>
#include <opal/runtime/opal_params.h>
#include <stdbool.h>
#include <stdlib.h>

static mca_rcache_base_module_t* cache;
static uint64_t pins;

static int pin(void* context, void* base, size_t size, mca_rcache_base_registration_t* region) {
  (void)context, (void)base, (void)size, (void)region;
  ++pins;
  return 0;
}

static int unpin(void* context, mca_rcache_base_registration_t* region) {
  (void)context, (void)region;
  return 0;
}

bool neighbour_start(void) {
  mca_rcache_base_resources_t resources = {"neighbour", NULL,
                                           sizeof(mca_rcache_base_registration_t), pin, unpin};
  if (opal_init(NULL, NULL) != 0) return false;
  if (mca_base_framework_open(&opal_rcache_base_framework, 0) != 0) return false;
  opal_leave_pinned = 1;
  cache = mca_rcache_base_module_create("grdma", NULL, &resources);
  return cache != NULL;
}

uint64_t neighbour_register(void* page) {
  mca_rcache_base_registration_t* region = NULL;
  if (cache->rcache_register(cache, page, 4096, 0, MCA_RCACHE_ACCESS_ANY, &region) != 0) abort();
  cache->rcache_deregister(cache, region);
  return pins;
}

/* This puts back the bytes that Open MPI found in libc. */
void neighbour_stop(void) {
  mca_rcache_base_module_destroy(cache);
  mca_base_framework_close(&opal_rcache_base_framework);
  opal_finalize();
}
