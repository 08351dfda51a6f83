// Comes before any other of Open MPI's internal headers: some of these do not declare C linkage.
#pragma once

#include <opal_config.h>

extern "C" {
#include <opal/constants.h>
#include <opal/mca/base/mca_base_framework.h>
#include <opal/mca/base/mca_base_var.h>
#include <opal/mca/mca.h>
}
