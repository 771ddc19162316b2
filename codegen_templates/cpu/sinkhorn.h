#pragma once

// clang-format off
#include "cpu/kernel.h"
#include "common/sinkhorn.h"
// clang-format on
