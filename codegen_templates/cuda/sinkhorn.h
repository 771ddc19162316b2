#pragma once

// clang-format off
#include "cuda/kernel.h"
#include "common/sinkhorn.h"
// clang-format on
