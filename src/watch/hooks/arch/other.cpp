// On any other processor there are no sites.
#include "watch/hooks/arch/arch.hpp"

#if !defined(__x86_64__) && !defined(__aarch64__)

namespace pinyard::watch::arch {

Range find_site(Range /*code*/, long /*number*/) noexcept { return {}; }
Range find_munmap(Range /*text*/) noexcept { return {}; }
bool begins_with_jump(Range /*code*/) noexcept { return false; }
int branch_protection(const dl_phdr_info& /*object*/) noexcept { return 0; }
void write_stub(const Site& /*site*/) noexcept {}
void divert(const Site& /*site*/) noexcept {}
bool is_diverted(const Site& /*site*/) noexcept { return false; }

}  // namespace pinyard::watch::arch

#endif
