// Stands in for a header that Open MPI 5 does not install, although its other headers include it.
// The plug-ins need the size of OPAL's locks and never take one, so the functions have no bodies: a
// use fails to link.
#pragma once

#include <pthread.h>

#define opal_thread_internal_mutex_t pthread_mutex_t
#define opal_thread_internal_cond_t pthread_cond_t

int opal_thread_internal_mutex_trylock(pthread_mutex_t*);
void opal_thread_internal_mutex_lock(pthread_mutex_t*);
void opal_thread_internal_mutex_unlock(pthread_mutex_t*);
