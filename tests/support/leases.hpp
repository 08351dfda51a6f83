// The lease tables of this process, as a stray pointer would find them.
#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "share/protocol/lease_table.hpp"

namespace pinyard::test {

// A connection within one process has two: the owner's mapping of its table, and the peer's.
inline std::vector<share::LeaseTable::Layout*> mapped_lease_tables() {
  std::vector<share::LeaseTable::Layout*> tables;
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:pinyard-leases") == std::string::npos) continue;
    tables.push_back(reinterpret_cast<share::LeaseTable::Layout*>(std::stoull(line, nullptr, 16)));
  }
  return tables;
}

}  // namespace pinyard::test
