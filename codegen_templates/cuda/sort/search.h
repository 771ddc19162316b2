#pragma once

#include "common/sort/search.h"
#include "cuda/kernel.h"
