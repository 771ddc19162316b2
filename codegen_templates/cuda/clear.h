#pragma once

#include "common/clear.h"
#include "cuda/kernel.h"
