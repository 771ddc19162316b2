#pragma once

#include "common/faults.h"
#include "cpu/kernel.h"
