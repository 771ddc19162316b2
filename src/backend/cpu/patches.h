// The patches of a convolution are the matrix that has a row for each position of the window, and a
// column for each tap and channel. This moves blocks of it from and to the input.
#pragma once

#include <utility>
#include <vector>

#include "base/products.h"

namespace vj {

struct Interval {
  int64_t first, end;

  int64_t size() const { return end - first; }
};

// Takes the next coordinate out of a number.
inline int64_t next_digit(int64_t& number, int64_t radix) {
  return std::exchange(number, number / radix) % radix;
}

// Some columns of one group's patches. A block of them is dense, with a row for each position.
class PatchColumns {
 public:
  PatchColumns(const Convolution& c, int64_t group, Interval columns);

  int64_t width() const { return std::ssize(offsets_); }

  template <class T>
  void gather(const T* input, Interval positions, T* block) const;
  // Adds each element of the block to the one that it would be gathered from, if that is `own`.
  template <class T>
  void scatter(const T* block, Interval positions, Interval own, T* input) const;

 private:
  // Elements that are neighbours in both, relative to the window's corner.
  struct Run {
    int64_t plane, line;
    int64_t start, length;  // along the line
  };

  struct Window {
    int64_t plane, line, start;  // of its corner, as in a Run
    int64_t corner;              // its place in the input
    bool is_inside;
  };

  template <class F>
  void for_each_window(Interval positions, F f) const;
  // Calls f(first column, length) for each run's part that is in the input.
  template <class F>
  void for_each_run(const Window& window, F f) const;

  std::array<Convolution::Axis, Convolution::kAxes> axes_;
  int64_t pixel_, line_;  // their elements
  std::vector<Run> runs_;
  std::vector<int64_t> offsets_;  // of each column from the corner
  bool has_short_runs_;
};

}  // namespace vj
