#pragma once

#define PINYARD_EXPORT __attribute__((visibility("default")))
