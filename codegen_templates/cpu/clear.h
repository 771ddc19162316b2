#pragma once

#include "common/clear.h"
#include "cpu/kernel.h"
