// How a kernel's arrays lie against its loops, and so how widely a thread can access them.
#pragma once

#include "ir/kernel.h"

namespace vj {

inline constexpr int kMaxWidth = 8;  // of a GPU's vector, in elements

// A direct load or a store that moves along the last axis, and so could move whole vectors.
struct VectorAccess {
  const Address* address;
  int load;  // the value, or -1 for a store
  int bytes;
  int alignment;

  bool is_load() const { return load >= 0; }
  // It visits each element once, unlike a row's weights, which come from the cache.
  bool streams() const { return std::ranges::count(address->steps, 0) == 0; }
};

using VectorAccesses = std::vector<VectorAccess>;

VectorAccesses vector_accesses(const Kernel& kernel);

// That those loads stream in for each point, or 2 if that is more.
int streamed_bytes(const Kernel& kernel);

// The gathers and scatter indices that can move whole, aligned vectors of `width` elements, as they
// can when an index picks rows.
std::vector<int> indirect_vectors(const Kernel& kernel, int width);

// The vector width, if nothing had to be aligned. No access is then wider than 16 bytes, or with
// `splits_cached_loads`, none but those of weights, which take two loads.
int ideal_width(const Kernel& kernel, const VectorAccesses& accesses, bool splits_cached_loads);

// The greatest width, up to `width`, at which every vector along `axis` is whole and aligned.
int aligned_width(const Axes& axes, size_t axis, const VectorAccesses& accesses, int width);

// Whether the last axis can be peeled, so that vectors of `width` are aligned in every row.
bool allows_peeling(const Kernel& kernel, const VectorAccesses& accesses, int width);

// Whether an access meets multiples of `width` wherever a dense array over `axes` does.
bool is_in_phase(const Axes& axes, const VectorAccess& access, int width);

// Finds the axis, other than the last, that most bytes are loaded along. If both have at least
// `least_size` elements, makes it the last but one and returns those loads.
VectorAccesses find_transposed_loads(Kernel& kernel, const VectorAccesses& accesses,
                                     int64_t least_size);

// The elements for each row, if the address goes through a dense array one row after another.
std::optional<int64_t> dense_row_length(const Axes& axes, const Address& address);

// In bytes, of the first element that a load reads.
int start_alignment(const Value& load);

// Whether computing a vector past the end of a row would touch memory, so that Tail::Masked is not
// safe.
bool tail_touches_memory(const Kernel& kernel);

// For each element, of the scans that have a user's monoid.
int state_bytes(const Kernel& kernel);

// Unless it `numbers_points`, a kernel counts only its rows, and the positions in one.
bool needs_wide_index(const Kernel& kernel, bool numbers_points = true);

}  // namespace vj
