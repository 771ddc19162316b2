// The last pass: who holds which part of a kernel's space. See codegen_templates/common/tile.h.
#pragma once

#include <algorithm>

#include "graph/graph.h"
#include "schedule/kernel.h"

namespace vj {

struct Tiling {
  enum class Template : uint8_t {
    Pointwise,  // no reduction or scan
    Row,        // lanes run along the tile
    Column,     // lanes run across tiles
    Rows,       // a Row with side reductions
    Transpose,  // a Pointwise with operands that lie across the others
    Cell,       // a thread holds the tile
  };
  enum class Walk : uint8_t {
    Once,   // the tile stays on chip
    Loop,   // a chunk at a time
    Split,  // likewise, with several blocks to a tile
    Chain,  // a block to each chunk
  };

  // These select the template's instance.
  Template layout = Template::Pointwise;
  Walk walk = Walk::Once;
  int lanes = 1;    // elements in a pack; for a Cell, the tiles that a thread holds
  int packs = 1;    // that a thread holds at once
  int members = 1;  // threads that share a tile
  int threads = 1;
  int resident = 0;  // blocks that must fit a multiprocessor at once, if it matters
  bool wide_index = true;
  bool reverse = false;
  bool loads_in_place = false;  // a loaded pack is a pointer, and can be reduced with no copy
  bool ragged = false;          // rows start and end between aligned addresses
  bool guarded = false;         // a pack past the end must be skipped, not computed from zeros
  bool parks = false;           // or is computed at position 0, where every load is safe
  std::vector<int> rearranged;  // loads that must be shifted or turned once they arrive
  std::vector<int> prefetched;  // loads
  std::vector<int> whole;       // gathers and scatters that move a pack at once
  std::vector<int> late;        // loads that are issued pack by pack, to save registers

  // These are arguments.
  int64_t teams = 1;  // blocks, before splitting
  int64_t splits = 1;
  int64_t ahead = 0;  // as in Geometry
  int64_t span = 0;   // as in Geometry; for a Cell, the tiles before they were bundled

  int cluster() const { return std::max(1, members / threads); }
  bool is_late(int load) const { return std::ranges::count(late, load) > 0; }
  bool is_whole(int value) const { return std::ranges::count(whole, value) > 0; }
  bool is_rearranged(int load) const { return std::ranges::count(rearranged, load) > 0; }
};

// May regroup the kernel's axes to suit the template.
Tiling choose_tiling(Kernel& kernel, const Graph& graph, const Target& target);

// These fill in a tiling whose layout and direction are chosen.
void tile_for_cpu(Tiling& tiling, Kernel& kernel, const Graph& graph);
void tile_for_cuda(Tiling& tiling, Kernel& kernel, const Graph& graph, const Target& target);

// Whether rows would leave a team's threads too little each, and suit a thread each instead.
bool has_short_rows(const Kernel& kernel, int element_bytes);
void tile_cells(Tiling& tiling, Kernel& kernel, int element_bytes, bool may_bundle);

// Threads in a block of cuda/items.h, each of which moves up to `bytes` of an array.
int item_threads(int64_t bytes);

}  // namespace vj
