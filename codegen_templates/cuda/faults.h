#pragma once

#include "common/faults.h"
#include "cuda/kernel.h"
