#pragma once

#include "common/runs.h"
#include "cpu/kernel.h"
