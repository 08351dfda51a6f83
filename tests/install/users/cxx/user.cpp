#include <cstdio>
#include <cstring>

#include <pinyard/pinyard.hpp>
#include <pinyard/registrars/mlock.hpp>

int main() {
  using namespace pinyard;
  Pool pool = Pool::create({.size = 1 << 20, .shared = true}).value();
  const Block block = pool.allocate(6).value();
  copy(block.buffer(), "hello").value();

  auto cache = make_cache(MlockRegistrar{}).value();
  for (int i = 0; i < 2; ++i) cache.acquire(block.buffer(), Access::all).value();

  Endpoint endpoint = Endpoint::create().value();
  const Export loan = endpoint.share(block.buffer(), Access::remote_read).value();
  char arrived[6] = "";
  endpoint.connect(endpoint.address()).value().read(loan.handle(), 0, arrived).value();

  if (cache.stats().hits != 1 || std::strcmp(arrived, "hello") != 0) return 1;
  std::printf("pinyard %s: registered, allocated and shared\n", version().data());
}
