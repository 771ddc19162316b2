// Shares out a region's sinks among as few loops as it can, and chooses the axis of each.
#pragma once

#include "schedule/blocks/sweep.h"

namespace vj {

struct BlockLimits {
  int64_t stored_bytes;  // that an array may have before its region is cut
  int64_t budget;        // for a loop's scratch and totals
  int64_t rows;          // of a product, below which it is slow
  bool is_forced = false;
};

// What a sweep takes, before it is planned.
struct SweepSizes {
  int64_t unit = 1;            // a block has a multiple of so many positions
  int64_t position_bytes = 1;  // of scratch, roughly
  int64_t total_bytes = 0;
  int64_t reread_bytes = 0;  // in each round
  int64_t turned_bytes = 0;  // of the arrays whose blocks are not contiguous
  double work = 0;

  // The positions of a block: at most those that are wanted, but as even as can be.
  int64_t block(double wanted, int64_t length) const;
};

SweepSizes sizes_of(const Graph& graph, const LargeRegion& region, const Sweep& sweep,
                    const BlockLimits& limits);

// About the instructions that computing a node takes.
double work_of(const Graph& graph, int n);

struct Sweeps {
  std::vector<Sweep> sweeps;  // in order; none if some sink fits in no loop
  int obstacle = -1;          // to that sink, if one node is
};

Sweeps divide_among_loops(const Graph& graph, const Users& users, const LargeRegion& region,
                          const Extremes& extremes, const BlockLimits& limits);

}  // namespace vj
