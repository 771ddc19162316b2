#pragma once

#include "common/sort/search.h"
#include "cpu/kernel.h"
