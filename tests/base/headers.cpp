#include <pinyard/pinyard.hpp>
#include <pinyard/pmr.hpp>
#include <pinyard/registrars/mlock.hpp>

// Instantiates the templates, which an include alone would not.
pinyard::Buffer use_the_headers(pinyard::Pool& pool) {
  pinyard::PoolResource resource{pool};
  auto cache = pinyard::make_cache(pinyard::MlockRegistrar{}).value();
  return cache.acquire({resource.allocate(64), 64}, pinyard::Access::none).value().range();
}
