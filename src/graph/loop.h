// A loop is a Call that runs a graph of its own once for each block of an axis.
//
// A *round* reads its block of some operands, and all of the others. Each Result either has the
// axis first and is written a block at a time, or is a *total* that each round adds to.
#pragma once

#include "graph/graph.h"

namespace vj {

// Where the loop's axis lies in an array. It is a factor of one of the array's axes, whose size is
// then outer * length * inner.
struct BlockAxis {
  int axis = -1;  // if the array has none, each round has all of it
  int64_t inner = 1;
  bool is_summed = false;  // the node combines the blocks, and `axis` is that of its first input

  bool is_cut() const { return axis >= 0 && !is_summed; }
  auto operator<=>(const BlockAxis&) const = default;
};

struct Loop {
  // Its nodes have numbers of their own.
  struct Body {
    struct Read {
      int node;  // an input, with three axes in the place of one that is cut
      size_t operand;
      BlockAxis cut;
    };
    struct Write {
      int node;         // an output of one axis
      int before = -1;  // the input that holds the total so far, if there is one
    };
    struct Offset {
      int node;  // a Constant, which is this multiple of the block's first position
      int64_t stride;
    };

    int64_t first_block, rounds;
    Graph graph = {};
    std::vector<int> origins = {};  // by node: the outer one that it is a block of, or -1
    std::vector<Read> reads = {};
    std::vector<Write> writes = {};  // by Result
    std::vector<Offset> offsets = {};
  };

  int64_t length;              // of the axis
  int64_t block;               // positions in each block, but the last may have fewer
  std::vector<bool> is_total;  // by Result
  // In the order that they run. If there are two, the first takes the last block, and starts the
  // totals.
  std::vector<Body> bodies = {};
};

}  // namespace vj
