#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <pinyard/pinyard.h>

static void must(pinyard_status status) {
  if (status == PINYARD_OK) return;
  fprintf(stderr, "%s: %s\n", pinyard_status_name(status), pinyard_last_error());
  exit(1);
}

int main(void) {
  pinyard_pool* pool;
  pinyard_block* block;
  const pinyard_pool_options options = {
      .struct_size = sizeof options, .size = 1 << 20, .flags = PINYARD_POOL_SHARED};
  must(pinyard_pool_create(&options, &pool));
  must(pinyard_pool_allocate(pool, 6, 0, &block));
  const pinyard_buffer buffer = pinyard_block_buffer(block);
  strcpy(buffer.address, "hello");

  pinyard_cache* cache;
  pinyard_cache_stats stats = {.struct_size = sizeof stats};
  must(pinyard_cache_create_mlock(NULL, &cache));
  for (int i = 0; i < 2; ++i) {
    pinyard_registration* held;
    must(pinyard_cache_acquire(cache, buffer.address, buffer.size, PINYARD_ACCESS_ALL, NULL, &held,
                               NULL));
    pinyard_registration_release(held);
  }
  must(pinyard_cache_get_stats(cache, &stats));

  pinyard_endpoint* endpoint;
  pinyard_export* loan;
  pinyard_peer* peer;
  size_t size;
  char copy[6] = "";
  must(pinyard_endpoint_create(NULL, &endpoint));
  must(pinyard_endpoint_share(endpoint, buffer, PINYARD_ACCESS_REMOTE_READ, NULL, &loan));
  const void* address = pinyard_endpoint_address(endpoint, &size);
  must(pinyard_endpoint_connect(endpoint, address, size, &peer));
  const void* handle = pinyard_export_handle(loan, &size);
  must(pinyard_peer_read(peer, handle, size, 0, pinyard_host(copy, sizeof copy)));

  pinyard_peer_destroy(peer);
  pinyard_export_destroy(loan);
  pinyard_endpoint_destroy(endpoint);
  pinyard_cache_destroy(cache);
  pinyard_block_free(block);
  pinyard_pool_destroy(pool);

  if (stats.hits != 1 || strcmp(copy, "hello") != 0) return 1;
  printf("pinyard %s: registered, allocated and shared\n", pinyard_version());
  return 0;
}
