// The sizes of a generated matrix product that its kernels and the host must agree on.
//
// A block computes a tile of kTileRows rows, a step of kBoxSide terms at a time. The operands of a
// step make a stage in shared memory, of square boxes of 16-bit numbers. Each line of a box is 128
// bytes that are contiguous in the operand, whichever of its axes that is.
#pragma once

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

constexpr int stage_bytes(int columns) { return (kTileRows + columns) * kLineOfBoxBytes; }

// Of a finished tile in shared memory. The padding puts the rows of a fragment in different banks.
constexpr int result_pitch(int columns, int element_bytes) { return (columns + 8) * element_bytes; }

// A block of kWgmmaThreads starts with equal numbers of registers, and shares them out anew.
constexpr int kWgmmaRegisters = 96, kLoaderRegisters = 32;
constexpr int multiplier_registers(int columns) { return columns > 128 ? 160 : 96; }
constexpr int epilogue_registers(int columns) {
  return (5 * kWgmmaRegisters - kLoaderRegisters) / 2 - multiplier_registers(columns);
}
