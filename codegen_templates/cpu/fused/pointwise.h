// Kernels with no reduction or scan: the whole space is one row, split between blocks.
#pragma once

#include "cpu/fused/row.h"

template <class Index, int Capacity>
using PointwiseTile = RowTile<Index, Capacity, Strategy::Split, false>;
