// A fresh process, for tests of the environment and the file. It passes its argument, if any, to
// configure(), prints describe(), and fails if no pool can be made.
#include <sys/auxv.h>
#include <unistd.h>

#include <cstdio>

#include <pinyard/pool.hpp>
#include <pinyard/process.hpp>

int main(int argc, char** argv) {
  if (argc > 1) pinyard::configure(argv[1]).value();
  std::printf("secure=%lu\n%s\n", ::getauxval(AT_SECURE), pinyard::describe().c_str());
  const auto pool = pinyard::Pool::create({.size = 4096});
  if (!pool) std::fprintf(stderr, "%s\n", pool.error().message().data());
  std::fflush(stdout);
  ::_exit(pool ? 0 : 1);  // the leak checker cannot trace a setuid program
}
