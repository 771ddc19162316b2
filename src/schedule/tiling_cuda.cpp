// Tilings for a GPU. Each keeps enough bytes in flight to cover the latency of memory, in accesses
// as wide as the arrays allow. benchmarks/sweep.py shows the effect of the constants.
#include <algorithm>
#include <utility>

#include "schedule/access.h"
#include "schedule/space.h"
#include "schedule/tiling.h"

namespace vj {
namespace {

using Code = Value::Code;
using Template = Tiling::Template;
using Walk = Tiling::Walk;

constexpr int kThreads = 256;
constexpr int kBytesInFlight = 64;  // for each thread
constexpr int kMaxPacksInFlight = 16;
// Loads that are broadcast along a short axis add little traffic, but take registers.
constexpr int kFewVisits = 8;
constexpr int kMaxLoadedBytes = 256;
constexpr int kMaxPointElements = 16;  // of a thread, in a pointwise kernel
// About what memory delivers in its latency. Several times as much is slower than none.
constexpr int kAheadBytes = 1 << 20;

constexpr int kSmallBlock = 128;      // for rows that a warp or less holds
constexpr int kMinBlockBytes = 4096;  // with less, starting blocks takes longer than moving it
constexpr int kMinRowThreads = 8;     // so that a row's threads fill a 128-byte line
constexpr int kMaxRowThreads = 512;   // leaves each thread 128 registers
constexpr int kMaxCluster = 8;
constexpr int kHeldBytes = 128;  // of a row in a thread, and at most twice as many
constexpr int kHeldElements = 32;
constexpr int kMinRaggedRow = 65;
constexpr int kMinRaggedPoints = 256;  // a shorter last axis is better merged with the others

// Counts of blocks and rows here are for each multiprocessor.
constexpr int kSplitBelow = 6;  // blocks: with fewer, reductions are split
constexpr int kRowSplitBlocks = 64;
constexpr int kColumnSplitBlocks = 4;  // fewer, since each posts a total for every column
constexpr int kMinSplitChunks = 2;     // of a block
constexpr int kSlowColumnChunks = 8;   // each waits for memory, so even a small space is split
constexpr int kChainBelow = 16;        // rows: with fewer, scans are chained
constexpr int kChainBytes = 128;       // for each thread: a long chunk makes looking back cheap
constexpr int kLongChain = 1024;       // chunks: with more, looking back takes a third level
constexpr int kUnalignedColumns = 64;  // of a team, so that few sectors are shared
constexpr int kColumnThreads = 32;     // side by side in a block that shares columns
constexpr int kStatePackBytes = 64;    // a thread has several packs of a user's states at once
constexpr int kStateThreads = 16;      // side by side in a block that scans such states
constexpr int kFullWavesPercent =
    70;  // of the device, on average: with less, such scans are chained

// A block that waits for others needs neighbours to keep memory busy, so its registers are bounded.
constexpr int kRegisters = 65536;  // of a multiprocessor
constexpr int kClusterResident = 3;
constexpr int kChainResident = 4;
constexpr int kMaxResident = 32;
// What a thread needs beside the elements that it holds.
constexpr int kClusterRegisters = 16;
constexpr int kLateRegisters = 16;
constexpr int kChainRegisters = 32;
constexpr int kStateRegisters = 24;
constexpr int kSideRegisters = 40;
constexpr int kEdgeElements = 4;    // that the edges of a ragged row cost as much as
constexpr int kMinRowsToBlock = 4;  // or side totals would be more traffic than the rows

constexpr int kPatchThreads = 1024;
constexpr int kPatchElements = 4096;  // of a transpose
constexpr int kPatchSide = 64;
constexpr int kMinPatchSide = 16;

class CudaTiler {
 public:
  CudaTiler(Tiling& tiling, Kernel& kernel, const Graph& graph, const Target& target)
      : tiling_(tiling),
        kernel_(kernel),
        target_(target),
        accesses_(packed_accesses(kernel, graph)),
        state_bytes_(state_bytes(kernel)),
        ideal_(std::min<int>(ideal_lanes(kernel, graph, accesses_),
                             floor_pow2(kStatePackBytes / std::max(state_bytes_, 1)))),
        scans_(kernel.count(Code::Scan) > 0),
        reduces_(kernel.count(Code::Reduce) > 0),
        revisits_(count_sweeps(kernel) > 1),
        large_(element_count(sizes_of(kernel.axes)) >= kLargeSpace) {
    for (const Access& access : accesses_) {
      if (access.load >= 0 && access.streams()) element_bytes_ += access.bytes;
      if (access.load >= 0 && access.visits(kernel.axes) <= kFewVisits)
        loaded_bytes_ += access.bytes;
    }
    element_bytes_ = std::max({element_bytes_, state_bytes_ - 4, 2});  // but for a state's flag
    const int aligned = aligned_lanes(kernel.axes, kernel.axes.size() - 1, accesses_, ideal_);
    tiling.lanes = aligned == ideal_ || large_ ? aligned : 1;
    tiling.threads = kThreads;
    tiling.guarded = needs_guards(kernel);
    tiling.wide_index = needs_wide_index(kernel);
  }

  void run() {
    const bool short_rows =
        tiling_.layout == Template::Row && large_ && has_short_rows(kernel_, element_bytes_);
    if (tiling_.layout == Template::Cell || short_rows)
      return tile_cells(tiling_, kernel_, element_bytes_, large_);
    tile_packs();
    // Such as a convolution, whose space is far larger than its arrays.
    const bool only_totals = reduces_ && tiling_.layout != Template::Rows && !tiling_.ragged &&
                             std::ranges::none_of(kernel_.stores, &Store::full);
    if (only_totals) tiling_.wide_index = needs_wide_index(kernel_, false);
    // Branches around packs would part their loads, and hide that a scan's states are present.
    if ((scans_ || only_totals) && kernel_.count(Code::Check) == 0)
      tiling_.parks = std::exchange(tiling_.guarded, false);
    if (large_) choose_prefetches();
  }

 private:
  void tile_packs() {
    if (tiling_.layout == Template::Column) return tile_columns();
    if (tiling_.layout == Template::Pointwise && try_transpose()) return;
    try_ragged();
    if (tiling_.layout == Template::Pointwise) return tile_points();
    if (tiling_.layout == Template::Rows) return hold_sides();
    if (revisits_ || kernel_.form == Form::HeldRows) return hold_rows();
    stream_rows();
  }

  // Only for blocks that stop loading while they wait for each other. The rest would be slowed.
  void choose_prefetches() {
    const bool chained = tiling_.walk == Walk::Chain && scans_;
    const bool held = tiling_.layout == Template::Row && tiling_.walk == Walk::Once && revisits_ &&
                      tiling_.members > kWarp;
    if (!(chained || held) || tiling_.lanes < ideal_) return;
    for (const Access& access : accesses_) {
      if (access.load >= 0 && access.streams() && access.address->steps.back() == 1)
        tiling_.prefetched.push_back(access.load);
    }
    tiling_.ahead = ceil_div(kAheadBytes, int64_t{tiling_.threads} * tiling_.packs * pack_bytes());
  }

  int64_t tiles() const { return outer_count(kernel_.axes); }
  int64_t length() const { return tile_length(kernel_.axes); }
  int pack_bytes() const { return element_bytes_ * tiling_.lanes; }

  int packs_for(int bytes, int most) const {
    return static_cast<int>(std::min<int64_t>(floor_pow2(bytes / pack_bytes()), most));
  }

  int packs_in_flight(int most) const {
    const int64_t fitting =
        floor_pow2(kMaxLoadedBytes / std::max(loaded_bytes_ * tiling_.lanes, 1));
    return std::min(packs_for(kBytesInFlight, most), static_cast<int>(fitting));
  }

  int usual_packs() const { return packs_in_flight(large_ ? kMaxPacksInFlight : 4); }
  int chain_packs() const { return packs_for(kChainBytes, kHeldElements / tiling_.lanes); }

  // Shares each tile's chunks between blocks, until those fill the device.
  void split(int64_t chunks, int64_t blocks_each) {
    const int64_t enough = std::min<int64_t>(kCounterCount, kSplitBelow * target_.processors);
    if (scans_ || revisits_ || tiling_.teams >= enough) return;
    const int64_t splits =
        std::min(blocks_each * target_.processors / tiling_.teams, chunks / kMinSplitChunks);
    if (splits < 2) return;
    tiling_.walk = Walk::Split;
    tiling_.splits = ceil_div(chunks, ceil_div(chunks, splits));
  }

  void tile_points() {
    tiling_.packs = large_ ? packs_in_flight(kMaxPointElements / tiling_.lanes) : 1;
    tiling_.splits = ceil_div(length(), int64_t{kThreads} * tiling_.packs * tiling_.lanes);
  }

  bool try_transpose() {
    if (!large_) return false;
    const std::vector<Access> turned = turn_crossing_loads(kernel_, accesses_, kMinPatchSide);
    if (turned.empty()) return false;
    for (const Access& access : turned) tiling_.rearranged.push_back(access.load);
    const Axes& axes = kernel_.axes;
    const size_t down = axes.size() - 2;
    const int64_t height = axes[down].size, width = axes.back().size;
    const auto side = [](int64_t size) { return std::min<int64_t>(ceil_pow2(size), kPatchSide); };
    const int64_t columns = width < height ? side(width) : kPatchElements / side(height);
    tiling_.layout = Template::Transpose;
    tiling_.lanes = aligned_lanes(axes, down, turned, tiling_.lanes);
    tiling_.members = static_cast<int>(columns / tiling_.lanes);
    tiling_.threads = std::min(kPatchThreads, kPatchElements / tiling_.lanes);
    tiling_.packs = kPatchElements / (tiling_.threads * tiling_.lanes);
    tiling_.span = height;
    tiling_.splits = length() / (height * width) * ceil_div(height, kPatchElements / columns) *
                     ceil_div(width, columns);
    return true;
  }

  // A pointwise kernel becomes one of rows, each with its own first and last pack.
  void try_ragged() {
    Axes& axes = kernel_.axes;
    const bool points = tiling_.layout == Template::Pointwise;
    const bool suits = points ? axes.back().size >= kMinRaggedPoints
                              : axes.back().size == length() && length() >= kMinRaggedRow;
    if (!large_ || tiling_.lanes == ideal_ || !suits || !allows_ragged(kernel_, accesses_, ideal_))
      return;
    tiling_.ragged = true;
    tiling_.lanes = ideal_;
    for (const Access& access : accesses_) {
      if (!is_in_phase(axes, access, ideal_)) tiling_.rearranged.push_back(access.load);
    }
    if (!points) return;
    tiling_.layout = Template::Row;
    for (size_t a = 0; a + 1 < axes.size(); ++a) axes[a].tile = false;
    tiling_.guarded = needs_guards(kernel_);
  }

  int64_t row_packs() const { return length() / tiling_.lanes; }

  // Enough threads for each to hold about the usual number of packs.
  int64_t usual_members() const {
    const int64_t packs = row_packs();
    return std::max(ceil_pow2(ceil_div(packs, usual_packs() * 3 / 2)),
                    std::min<int64_t>(ceil_pow2(packs), kMinRowThreads));
  }

  void set_members(int64_t members, int64_t threads) {
    tiling_.members = static_cast<int>(members);
    tiling_.threads = static_cast<int>(threads);
    tiling_.packs = static_cast<int>(ceil_div(row_packs(), members));
    tiling_.teams = ceil_div(tiles(), std::max<int64_t>(threads / members, 1));
  }

  void set_members(int64_t members) {
    if (members > kWarp) return set_members(members, members);
    int moved = 0;
    for (const Access& access : accesses_) moved += access.streams() ? access.bytes : 0;
    const int64_t enough = large_ ? kMinBlockBytes * members / (length() * std::max(moved, 2)) : 1;
    set_members(members, std::clamp<int64_t>(ceil_pow2(enough), kSmallBlock, kMaxRowThreads));
  }

  int registers_for(int bytes_each) const {
    return (tiling_.packs * tiling_.lanes + (tiling_.ragged ? kEdgeElements : 0)) * bytes_each / 4;
  }

  // Elements are held as they were loaded, or widened once. A shifted pack is two until it is cut.
  int cluster_registers() const {
    int bytes = 0;
    for (const Access& access : accesses_) {
      const bool shifted = tiling_.ragged && !is_in_phase(kernel_.axes, access, ideal_);
      if (access.load >= 0 && access.streams()) bytes += access.bytes * (shifted ? 2 : 1);
    }
    return registers_for(std::max(bytes, 4)) + kClusterRegisters +
           (tiling_.late.empty() ? 0 : kLateRegisters);
  }

  void chain(int64_t chunks) {
    tiling_.walk = Walk::Chain;
    tiling_.splits = chunks;
    if (!scans_) return;
    // A column's thread also has a prefix, a total and a carry for each lane.
    const int totals = tiling_.layout == Template::Column ? 3 * tiling_.lanes : 0;
    const int bytes = bytes_held_in_scans(kernel_);
    const int states = (tiling_.packs + 3) * state_bytes_;  // and a row's, a prefix for each pack
    set_resident(registers_for(bytes) + (totals * bytes + states) / 4 + kChainRegisters,
                 kChainResident);
  }

  // Asks for as many blocks on a multiprocessor as should fit without spilling, up to `most`.
  void set_resident(int registers, int most) {
    tiling_.resident = std::clamp(kRegisters / (tiling_.threads * registers), 1, most);
  }

  // Rows that are walked more than once stay in the registers of a warp, a block or a cluster.
  void hold_rows() {
    const int64_t packs = row_packs();
    const int held = packs_for(kHeldBytes, kHeldElements / tiling_.lanes);
    // A block prefetches, so its threads can hold half as much, which compiles faster.
    const bool halves = usual_members() > kWarp && ceil_div(packs, usual_members()) % 2 == 0;
    const int64_t usual = usual_members() * (halves ? 2 : 1);
    const int64_t members =
        std::max(std::min<int64_t>(usual, kThreads), ceil_pow2(ceil_div(packs, held)));
    set_members(std::min<int64_t>(members, kMaxRowThreads));
    if (members <= kMaxRowThreads || kernel_.form != Form::Free) return;

    // A cluster's collectives are slow, so its threads hold more.
    const int blocks = target_.has_clusters() ? kMaxCluster : 1;
    const int full = packs_for(kHeldBytes, 2 * kHeldElements / tiling_.lanes);
    if (packs > int64_t{blocks} * kMaxRowThreads * held * 2) {
      tiling_.walk = Walk::Loop;
      tiling_.packs = usual_packs();
    } else if (blocks > 1) {
      for (const Access& access : accesses_) {
        if (access.load >= 0 && !access.streams()) tiling_.late.push_back(access.load);
      }
      set_members(std::min<int64_t>(ceil_pow2(ceil_div(packs, full)), blocks * kThreads), kThreads);
      if (cluster_registers() > kRegisters / kMaxRowThreads)
        set_members(blocks * kMaxRowThreads, kMaxRowThreads);
      set_resident(cluster_registers(), kClusterResident);
    }
  }

  void hold_sides() {
    const int64_t least = tiling_.ragged ? kWarp : 1;
    const int64_t members = std::clamp<int64_t>(usual_members(), least, kMaxRowThreads);
    set_members(members, std::max<int64_t>(members, kWarp));
    int bytes = element_bytes_;
    for (const Value& value : kernel_.values)
      bytes += value.code == Code::Side ? size_of(value.dtype) : 0;
    set_resident(registers_for(bytes) + kSideRegisters, kMaxResident);
    // Each quarter of a multiprocessor has its own registers, and holds whole warps.
    tiling_.resident -= tiling_.resident % std::max(4 * kWarp / tiling_.threads, 1);
    tiling_.resident = std::max(tiling_.resident, 1);
    tiling_.teams = std::min<int64_t>(ceil_div(tiling_.teams, kMinRowsToBlock),
                                      int64_t{tiling_.resident} * target_.processors);
    if (tiling_.ragged)
      tiling_.teams = std::max<int64_t>(tiling_.teams / tiling_.lanes, 1) * tiling_.lanes;
  }

  // Rows that are walked once.
  void stream_rows() {
    // A lone row's length is its array's size, which should not choose the kernel.
    const bool lone = tiles() == 1;
    if (!lone && usual_members() <= kMaxRowThreads) return set_members(usual_members());
    set_members(kThreads);

    const bool few = tiles() < int64_t{kChainBelow} * target_.processors;
    const bool chained = scans_ && !reduces_ && few && tiling_.packs > 2 * chain_packs();
    const int usual = chained ? chain_packs() : usual_packs();
    const int64_t even = std::max((tiling_.packs + usual / 2) / usual, 1);  // chunks of equal size
    tiling_.packs = lone ? usual : static_cast<int>(ceil_div(tiling_.packs, even));
    const int64_t chunks = ceil_div(row_packs(), int64_t{kThreads} * tiling_.packs);
    if (chained || (!scans_ && !reduces_)) {
      chain(chunks);
    } else {
      tiling_.walk = Walk::Loop;
      split(chunks, kRowSplitBlocks);
    }
  }

  int64_t column_chunks() const {
    return ceil_div(length(), int64_t{tiling_.members} * tiling_.packs);
  }

  void set_across(int64_t across) {
    tiling_.members = static_cast<int>(tiling_.threads / across);
    tiling_.teams = ceil_div(tiles() / tiling_.lanes, across);
  }

  void tile_columns() {
    const int64_t columns = tiles() / tiling_.lanes;
    tiling_.packs = usual_packs();
    // A thread to a column needs no collective.
    const bool plenty = columns >= int64_t{kThreads} * 2 * target_.processors;
    set_across(plenty || length() <= int64_t{4} * tiling_.packs ? kThreads
                                                                : threads_across(kColumnThreads));
    const int64_t chunks = column_chunks();
    tiling_.walk = revisits_ && chunks == 1 ? Walk::Once : Walk::Loop;
    if (scans_ && !reduces_ && large_ && tiling_.members > 1 && chunks > 2) {
      if (state_bytes_ > 0) return scan_states_down_columns();
      set_across(threads_across(tiling_.lanes == ideal_ ? kMinRowThreads
                                                        : kUnalignedColumns / tiling_.lanes));
      tiling_.packs = chain_packs();
      if (tiling_.members < kThreads / kWarp) {  // a wide team gains more from many blocks
        tiling_.packs = std::min(tiling_.packs, kMaxPacksInFlight);
      } else if (column_chunks() > kLongChain) {
        tiling_.packs *= 2;
      }
      chain(column_chunks());
    } else if (large_ || chunks >= kSlowColumnChunks) {
      split(chunks, kColumnSplitBlocks);
    }
  }

  // Each lane's totals are dear to collective, so a thread takes many steps of few columns. A team
  // walks its columns alone if that keeps the device full, since looking back is dear too.
  void scan_states_down_columns() {
    const bool aligned = tiling_.lanes == ideal_;
    const auto fit = [&](int lanes, int across, int most_resident) {
      ideal_ = tiling_.lanes = std::min(tiling_.lanes, lanes);
      set_across(threads_across(across));
      const int totals = 3 * tiling_.lanes * state_bytes_ / 4;
      set_resident(registers_for(bytes_held_in_scans(kernel_)) + totals + kStateRegisters,
                   most_resident);
    };
    const int steps = std::min<int>(floor_pow2(kChainBytes / element_bytes_), kMaxPacksInFlight);
    tiling_.packs = std::max(steps / std::min(tiling_.lanes, 2), 1);
    fit(2, kStateThreads, 2);
    if (aligned && fills_waves()) return;

    const bool narrow = std::ranges::any_of(accesses_, [](const Access& a) { return a.bytes < 4; });
    tiling_.packs = steps;
    if (!aligned && !narrow) {  // a wide team shares fewer sectors with its neighbours
      tiling_.threads = kMaxRowThreads;
      fit(1, kUnalignedColumns, 1);
      if (fills_waves()) return;
      tiling_.threads = kThreads;
    }
    fit(narrow && !tiling_.guarded ? 2 : 1, aligned ? kStateThreads : kWarp, aligned ? 3 : 2);
    tiling_.walk = Walk::Chain;
    tiling_.splits = column_chunks();
  }

  bool fills_waves() const {
    const int64_t wave = int64_t{tiling_.resident} * target_.processors;
    return tiling_.teams * 100 >= ceil_div(tiling_.teams, wave) * wave * kFullWavesPercent;
  }

  // Up to `most`, but fewer if the last team would leave many idle.
  int64_t threads_across(int64_t most) const {
    const int64_t columns = tiles() / tiling_.lanes;
    int64_t across = std::min(ceil_pow2(columns), most);
    while (across > kMinRowThreads && ceil_div(columns, across) * across * 2 > columns * 3)
      across /= 2;
    return across;
  }

  Tiling& tiling_;
  Kernel& kernel_;
  const Target& target_;
  std::vector<Access> accesses_;
  int state_bytes_;
  int ideal_;  // lanes
  bool scans_, reduces_;
  bool revisits_;          // the tile is walked more than once
  bool large_;             // or else it gets the kernel that is quickest to compile
  int element_bytes_ = 0;  // streamed in for each point of the space
  int loaded_bytes_ = 0;   // likewise, with those that are read a few times
};

}  // namespace

void tile_for_cuda(Tiling& tiling, Kernel& kernel, const Graph& graph, const Target& target) {
  CudaTiler(tiling, kernel, graph, target).run();
  if (tiling.layout != Template::Cell && tiling.lanes > 1)
    tiling.whole = indirect_packs(kernel, graph, tiling.lanes);
}

}  // namespace vj
