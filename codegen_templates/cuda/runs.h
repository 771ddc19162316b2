#pragma once

#include "common/runs.h"
#include "cuda/kernel.h"
