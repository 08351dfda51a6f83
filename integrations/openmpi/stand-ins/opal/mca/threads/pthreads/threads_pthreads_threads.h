// Stands in for a header that Open MPI 5 does not install. The plug-ins use nothing of it.
#pragma once

#include <pthread.h>
