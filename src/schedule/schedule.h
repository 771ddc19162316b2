// A Schedule is every decision about how a kernel runs, as plain data. The emitter only prints it.
// codegen_templates/common/fused/tile.h explains rows, tiles, chunks and vectors.
#pragma once

#include <algorithm>
#include <memory>

#include "common/fused/strategy.h"
#include "schedule/windows.h"

namespace vj {

// Each is a file in codegen_templates/{cpu,cuda}/fused.
enum class Template : uint8_t {
  Pointwise,  // no reduction or scan
  Transpose,  // likewise, with operands that are contiguous along another axis than the rest
  Cell,       // one thread holds each row
  Plane,      // a GPU block takes each row, and reduces it along any of its axes
  Row,        // vectors run along a row
  Rows,       // likewise, with reductions across the rows too
  Column,     // vectors run across the rows
};

// How a load or a store reaches memory.
enum class Access : uint8_t {
  Scalar,      // an element at a time, where it is used
  Streaming,   // likewise, and not kept in the caches
  Broadcast,   // one element serves a whole vector
  Vector,      // one aligned access for each vector
  Strided,     // an access for each element of a vector, all issued together
  Shifted,     // two aligned loads, from which a vector is cut
  Transposed,  // loaded along another axis, and then transposed on chip
  Gathered,    // one aligned load for each vector, at an address that is computed from an index
  InPlace,     // on the CPU, a pointer stands for the vector, and nothing is copied
  Window,      // with its neighbours in memory: see schedule/windows.h
  Staged,      // all of a cell at once, which on a GPU goes through shared memory
  Operand,     // by a prologue, which hands it to the product's main loop instead
};

struct ValueSchedule {
  Access access = Access::Scalar;  // of a load
  bool held = false;               // kept for later stages, rather than loaded or computed again
  bool prefetched = false;         // an earlier block asks for this load's memory
  bool late = false;               // loaded vector by vector as it is used, to save registers
  bool reciprocal = false;         // a quotient that shares the reciprocal of its divisor
  bool outlives_loop = false;  // over a vector's elements, which ends at one of a stage's `breaks`
  bool uniform = false;        // a condition that is the same throughout a vector
  bool by_address = false;     // a Select whose choice is made where its inputs are loaded
  bool interval = false;       // on the CPU, one that is tested as a range of a strip's elements
  // Loads at small distances share a pointer, to this offset. Then they may share aligned loads of
  // `unit` elements too.
  std::optional<int64_t> origin = {};
  int unit = 1;
};

// One loop over a thread's vectors. Only a scan ends a stage before its pass ends.
struct Stage {
  std::vector<int> values = {};        // that it loads or computes, in order
  std::vector<int> accumulators = {};  // the reductions and scans that it feeds
  std::vector<int> stores = {};        // by their number in the kernel
  bool defers_stores = false;          // until every vector has been computed
  // After so many of the values, it tests the quotients that have shared a reciprocal.
  std::vector<size_t> breaks = {};
  // In a Plane, it loops over these axes instead, and a `group` of threads reduces those `along`.
  AxisSet axes = 0, along = 0;
  int group = 1;
};

// One trip through a row. It may use the totals of the passes before it.
using Pass = std::vector<Stage>;

// In nanoseconds: see schedule/cost.h.
struct Cost {
  double floor = 0;  // if it only had to start and move its arrays once
  double time = 0;
  double at_scale = 0;  // for a space of a usual large size, which keeps a GPU full
  bool spills = false;
};

// Each is a file in codegen_templates/cuda/mma.
enum class MainLoop : uint8_t { Wgmma, MmaSync, Skinny };

struct Prologue;

// How a matrix product is computed, by the kernel that is its epilogue.
struct ProductSchedule {
  Gemm gemm;
  bool is_transposed;  // `gemm` is b' a', so that the epilogue's totals are those of columns
  MainLoop loop;
  int columns, stages;  // of a tile, and of its operands in shared memory
  int cluster;          // blocks that share the loads of their columns
  int shared_bytes;
  int64_t blocks = 0;
  int64_t strip = 1;        // tiles, one below another, that a block takes at once
  double unfused_time = 0;  // the estimate for the kernels and calls that it replaces
  int products = 1;         // of one left operand, which each have an equal part of the columns
  // Of a, b and any second b. Null for one that is copied from its array.
  std::array<std::shared_ptr<const Prologue>, 3> prologues = {};

  // These are for a skinny product. Each step of a thread has some pieces of neighbouring terms.
  int rows = kTileRows, piece = kLeastPiece, pieces = 1;
  int64_t splits = 1;  // blocks that share a tile's terms

  const Prologue* prologue_of(int node) const;  // or null
  int columns_of_one() const { return columns / products; }
  int epilogue_columns() const { return static_cast<int>(ceil_pow2(columns_of_one())); }
  int step_terms() const { return 4 * piece * pieces; }
  int threads() const {
    return loop == MainLoop::Wgmma    ? kWgmmaThreads
           : loop == MainLoop::Skinny ? kSkinnyThreads
                                      : kMmaSyncThreads;
  }
};

struct Schedule {
  // These are compiled into the kernel.
  Template layout = Template::Pointwise;
  Strategy strategy = Strategy::Persistent;
  Order order = Order::Any;
  Tail tail = Tail::Masked;
  int threads = 1;
  int threads_per_row = 1;  // more than `threads` make a cluster
  int rows_per_thread = 1;  // of a Cell
  int vector_width = 1;     // in elements
  int down_width = 1;       // likewise, of the operands that a GPU transposes
  int vectors = 1;          // that a thread holds at once
  int resident_blocks = 0;  // that must fit a multiprocessor, which bounds registers; 0 for any
  int staged_bytes = 0;     // of the widest element, or interleaved store, in shared memory
  bool peeled = false;      // a row's ends, up to aligned addresses, go an element at a time
  bool wide_index = true;   // 64 bits, not 32
  std::vector<ValueSchedule> values;         // as the kernel's
  std::vector<Access> stores;                // likewise
  std::vector<Window> windows, interleaved;  // of loads, and of stores
  std::vector<Pass> passes;                  // none for a Cell
  std::optional<ProductSchedule> product;    // the rest then describes its epilogue

  // These only shape the launch, so other sizes reuse the compiled kernel.
  int64_t row_tiles = 1;          // the parts that the rows are divided into
  int64_t splits = 1;             // blocks, or clusters, that share each of those
  int64_t prefetch_distance = 0;  // in blocks
  // The height of a Transpose's matrices, or the rows of a Cell kernel. On the CPU, the elements
  // of a split row that a block takes.
  int64_t span = 0;
  int64_t scratch_bytes = 0;
  bool clears_scratch = false;  // by a launch before the kernel's
  int64_t work = 0;             // as in Launch
  bool backwards = false;       // from the end of its arrays, where the last kernel left them in L2

  Cost cost;
  int candidates = 1;  // that it was chosen from

  // Otherwise the whole space is one row, and the fields about rows mean nothing.
  bool has_rows() const { return layout != Template::Pointwise && layout != Template::Transpose; }
  bool has_vectors() const { return layout != Template::Cell && layout != Template::Plane; }
  int cluster() const {
    return product ? product->cluster : std::max(1, threads_per_row / threads);
  }
  int64_t blocks() const { return product ? product->blocks : row_tiles * splits * cluster(); }
};

// Computes an operand of a matrix product in the product's kernel: see cuda/mma/prologue.h of the
// templates. Its first stores would make the operand, as a dense stack of lines.
struct Prologue {
  Kernel kernel;
  Schedule schedule;
  bool has_terms_along;        // those lines
  double saved_time;           // the estimate for the kernel that it replaces; 0 if it only loads
  double bytes, instructions;  // for each element
  double registers;            // for each element that is on its way
  int trips;                   // to memory, one after another
  bool only_moves = false;     // vectors, which the main loop then copies by cp.async

  // It reduces along rows, so each block computes all of the operand ahead of the main loop.
  bool is_hoisted() const { return schedule.has_rows(); }
  int node() const { return kernel.stores.front().node; }
  int unrolled() const { return is_hoisted() ? 1 : static_cast<int>(kernel.stores.size()); }
  std::span<const Store> other_stores() const {
    return std::span(kernel.stores).subspan(unrolled());
  }
  int elements() const { return unrolled() * schedule.vector_width; }  // of a vector
};

// Chooses a schedule from the kernel's sizes and the target alone, never from a timing: the
// candidate of this `rank` by cost. It may swap, add or regroup the kernel's axes to suit the
// template, which changes no result.
Schedule choose_schedule(Kernel& kernel, const Target& target, int rank = 0);

// Whether it may take its blocks and chunks in the opposite order.
bool can_run_backwards(const Schedule& schedule, const Target& target);

// At least the words of its arguments.
size_t count_arguments(const Kernel& kernel, const Schedule& schedule);

// The decisions about what is fused into a call, whose own template makes the rest.
struct CallSchedule {
  bool wide_index;
  std::vector<ValueSchedule> prologue, epilogue;  // by value
};

CallSchedule choose_call_schedule(const Kernel& prologue, const Kernel& epilogue);

}  // namespace vj
