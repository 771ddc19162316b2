// The sizes that the sorts' kernels and their launches (ops/sort) must agree on.
#pragma once

constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;

// The most elements that one block sorts or selects from. A CPU block keeps them on its stack.
constexpr int kLongestTile = 8192;

// The longest row that the CPU sorts by comparisons, which is then faster than by digits.
constexpr int kShortCpuRow = 64;

// The high bits of a count that a long sort's look-back takes for flags.
constexpr int kStatusBits = 2;
