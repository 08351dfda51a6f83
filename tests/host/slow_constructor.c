/* A library that takes a while to load, and says in the environment how far it has come. */
#include <stdlib.h>
#include <unistd.h>

__attribute__((constructor)) static void load_slowly(void) {
  char* stage = getenv("SLOW_CONSTRUCTOR_STAGE");
  __atomic_store_n(stage, '1', __ATOMIC_SEQ_CST);
  usleep(100000);
  __atomic_store_n(stage, '2', __ATOMIC_SEQ_CST);
}
