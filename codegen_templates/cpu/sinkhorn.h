// A block holds each matrix, whatever its size.
#pragma once

#include "common/sinkhorn.h"
#include "cpu/fused/cell.h"
