// The sizes of a streaming kernel that it and the host must agree on. See cuda/stream/stream.h.
#pragma once

#include "common/mma/sizes.h"

constexpr int kMaxSources = 3, kMaxMixes = 2, kMaxPanels = 2 * kMaxSources + kMaxMixes;
constexpr int kMaxFeatures = 256, kFeatureUnit = 8;  // a panel has a multiple of this

// A scan has a prefix for each group of so many pairs of a line: see src/schedule/stream/scans.h.
constexpr int kMaxScans = 4, kScanGroup = 16;
enum class Prefixes : unsigned char { Loaded, Stored, Dropped };
constexpr long long prefix_pitch(long long lines) { return lines + lines % 2; }

// With wgmma, one warpgroup loads, and two each take half of a tile's rows.
constexpr int kStreamThreads = 3 * kWarpgroup;
constexpr int kStreamLoaderRegisters = 40, kStreamRegisters = 232;

// After the stages come two tasks' numbers, and two barriers for each of those, for the rows'
// panels and for each stage.
constexpr int control_bytes(int stages) { return (7 + 2 * stages) * kBarrierBytes; }

constexpr int kSummaryThreads = kTileRows, kJoinWarps = 4;

// Of a stream of points: a block's warps, and the columns that a thread takes at once.
constexpr int kPointWarps = 8, kPointGroup = 4;

// A panel has a line of a box for each position, in as many boxes as its features fill.
constexpr int panel_bytes(int positions, int features, int element_bytes) {
  return positions * boxes_for(features, terms_of_step(element_bytes)) * kLineOfBoxBytes;
}

// Which way the elements of an array with one for each pair are neighbours, if a warp fetches them.
enum class Fetch : unsigned char { None, AlongRows, DownColumns };

// Of a row or column of them in shared memory. The padding puts a fragment in different banks.
constexpr int fetched_pitch(Fetch fetch, int columns, int element_bytes) {
  return fetch == Fetch::AlongRows ? (columns + 8) * element_bytes : 16 * element_bytes + 16;
}
constexpr int fetched_bytes(Fetch fetch, int columns, int element_bytes) {  // of 16 rows
  return fetch == Fetch::None ? 0
                              : fetched_pitch(fetch, columns, element_bytes) *
                                    (fetch == Fetch::AlongRows ? 16 : columns);
}

// Of a table of diagonals, with room for a last tile to overshoot.
constexpr long long diagonal_count(long long rows, long long columns) {
  return rows + columns + kTileRows;
}

// The columns of a mix's sums, which wgmma takes kColumnUnit at a time.
constexpr int summed_features(int features) {
  return boxes_for(features, kColumnUnit) * kColumnUnit;
}
