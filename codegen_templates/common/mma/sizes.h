// The sizes of a generated matrix product that its kernels and the host must agree on.
//
// A block computes a tile of kTileRows rows, a step of terms at a time. The operands of a step make
// a stage in shared memory, of boxes with kBoxSide lines. Each line is 128 bytes that are
// contiguous in the operand, whichever of its axes that is. For fp8 it must be that of the terms.
#pragma once

// How groups share out an axis of a product. For the first two, an int64 for each group says where
// it ends, and anything past the last end belongs to none.
enum class Grouping : unsigned char {
  None,
  Rows,    // c[group] = a[group] @ b[i]. Only b has a batch, and other rows of c are 0
  Depth,   // c[i] = a[:, group] @ b[group]. Only c has a batch
  Parts,   // split-K: likewise for each matrix of the operands, with runs of one length as groups
  Phases,  // of a transposed convolution: see cuda/mma/phases.h
};

constexpr int kMaxPatchAxes = 3;

// Tiles, rows, terms and pixels are counted in 32 bits, with room for a last tile to overshoot.
constexpr long long kMaxProductCount = 1 << 30;

constexpr int kTileRows = 128, kBoxSide = 64;
constexpr int kLineOfBoxBytes = 2 * kBoxSide, kBoxBytes = kBoxSide * kLineOfBoxBytes;
constexpr int kBoxAlignment = 1024;  // the period of their swizzle
constexpr int kBarrierBytes = 8;

constexpr int kTensorMapWords = 16, kTensorMapAlignment = 128;

constexpr int kWarpgroup = 128;
// With wgmma, two warpgroups run the epilogue, two multiply and one loads.
constexpr int kWgmmaThreads = 5 * kWarpgroup, kWgmmaEpilogueThreads = 2 * kWarpgroup;
// With mma.sync, four warps do each in turn.
constexpr int kMmaSyncThreads = 128, kMmaSyncColumns = 128, kMmaSyncStages = 3;
// In a skinny product, eight warps share out the terms of a tile of few rows.
constexpr int kSkinnyWarps = 8, kSkinnyThreads = 256;
constexpr int kLeastPiece = 8;  // neighbouring elements of an operand that a thread takes at once

constexpr int terms_of_step(int element_bytes) { return kLineOfBoxBytes / element_bytes; }

// The tensor cores keep only about 14 bits of a sum of fp8 terms, so each step's is added to the
// total apart, and may be scaled first. Those two sums leave registers for this many columns.
constexpr int kFp8Columns = 128;

// With wgmma, a tile's columns are any multiple of this.
constexpr int kColumnUnit = 32;

constexpr int boxes_for(int side, int in_box = kBoxSide) { return (side + in_box - 1) / in_box; }
constexpr int stage_bytes(int columns) { return boxes_for(kTileRows + columns) * kBoxBytes; }

// In a box of the right operand. Past the operand's end TMA loads zeros, more slowly than data. So
// where it can, a tile of uneven width has one exact box for each block of a cluster.
constexpr int columns_of_box(int columns, int cluster, bool has_terms_along) {
  return has_terms_along && columns % kBoxSide != 0 ? columns / cluster : kBoxSide;
}

// Of a finished tile in shared memory. The padding puts the rows of a fragment in different banks.
constexpr int result_pitch(int columns, int element_bytes) { return (columns + 8) * element_bytes; }

// Of a row of one warp's sums in a skinny product, in floats.
constexpr int skinny_pitch(int columns) { return columns + 4; }

// Of its finished tile and then those sums. A hoisted operand follows them.
constexpr int skinny_shared_bytes(int rows, int columns, int products, int result_bytes) {
  return rows * (result_pitch(columns, result_bytes) +
                 kSkinnyWarps * skinny_pitch(columns / products) * 4);
}

// A block of kWgmmaThreads starts with equal numbers of registers, and shares them out anew.
constexpr int kWgmmaRegisters = 96;
constexpr int loader_registers(bool has_transposed_patches) {
  return has_transposed_patches ? 48 : 32;
}
constexpr int multiplier_registers(int columns, int element_bytes) {
  return element_bytes == 1 ? 160 : columns > 128 ? columns / 2 + 32 : 96;
}
constexpr int epilogue_registers(int columns, int element_bytes, bool has_transposed_patches) {
  return (5 * kWgmmaRegisters - loader_registers(has_transposed_patches)) / 2 -
         multiplier_registers(columns, element_bytes);
}
