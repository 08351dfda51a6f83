#include "share/protocol/lease_table.hpp"

#include "os/mapping.hpp"

namespace pinyard::share {

Result<os::Descriptor> LeaseTable::make_file() noexcept {
  return os::sealed_memfd("pinyard-leases", sizeof(Layout));
}

Result<LeaseTable> LeaseTable::attach(int file, int protection) noexcept {
  auto mapping = os::map_sealed(file, sizeof(Layout), protection);
  PINYARD_TRY(mapping);
  return LeaseTable{std::move(*mapping)};
}

}  // namespace pinyard::share
