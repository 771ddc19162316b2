// The last pass: who holds which part of a kernel's space. See codegen_templates/common/tile.h.
#pragma once

#include "graph/graph.h"
#include "schedule/kernel.h"

namespace vj {

struct Tiling {
  enum class Template : uint8_t {
    Pointwise,  // no reduction or scan
    Row,        // lanes run along the tile
    Column,     // lanes run across tiles
  };
  enum class Walk : uint8_t {
    Once,   // the tile stays on chip
    Loop,   // a chunk at a time
    Split,  // likewise, with several blocks to a tile
  };

  // These select the template's instance.
  Template layout = Template::Pointwise;
  Walk walk = Walk::Once;
  int lanes = 1;    // elements in a pack
  int packs = 1;    // that a thread holds at once
  int members = 1;  // threads that share a tile
  int threads = 1;
  bool wide_index = true;
  bool reverse = false;

  // These are arguments.
  int64_t teams = 1;  // blocks, before splitting
  int64_t splits = 1;
  int64_t span = 0;  // of the tile that one split walks
};

Tiling choose_tiling(const Kernel& kernel, const Graph& graph, const Target& target);

// Fills in a tiling whose layout and direction are chosen.
void tile_for_cpu(Tiling& tiling, const Kernel& kernel);

}  // namespace vj
