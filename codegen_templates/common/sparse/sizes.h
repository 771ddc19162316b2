// The sizes that the sparse kernels and their launches (ops/sparse) must agree on.
#pragma once

constexpr int kBorderFields = 4;

// A tile may continue one cut line and start another.
constexpr int kPiecesOfTile = 2;
