// Loads and stores that lie side by side, and so share wide accesses.
//
// Unrolling leaves a thread with several loads of one array that differ only by a small offset: the
// taps of a stencil, or the fields of a record. A window is the stretch of memory that holds them
// all, for each element of a vector. Stores that together fill such a stretch are interleaved.
#pragma once

#include "ir/kernel.h"

namespace vj {

struct Window {
  std::vector<int> members;  // values, or stores; by rising offset
  int64_t offset = 0;        // of its first element, in the place of the members' own
  int64_t step = 0;          // from one element of a vector to the next
  int bytes = 0;             // of an element

  std::vector<int> conditions = {};  // it is skipped unless each holds somewhere in the vector
  bool is_bounded = false;           // it is also tested against the ends of the array

  // A GPU moves it in aligned units.
  int unit = 1;        // in elements
  uint64_t units = 0;  // a bit for each that holds a member

  // Windows that are loaded in its place where their conditions hold. A later one takes precedence.
  std::vector<int> alternatives = {};
  int loaded_into = -1;  // the window that it is an alternative of
};

// Also sets Value::window.
std::vector<Window> find_windows(Kernel& kernel, bool is_gpu);
std::vector<Window> find_interleaved_stores(const Kernel& kernel, bool is_gpu);

// The most elements, up to 16 bytes, that all of an address's steps are a multiple of, along with
// `multiples`. The last axis is taken `width` at a time.
int largest_unit(const Address& address, int bytes, int64_t multiples, int width);

// Whether a condition is the same throughout each aligned vector of `width` elements.
bool is_uniform(const Value& condition, const Axes& axes, int width);

// Sets its conditions, for vectors of `width` elements.
void guard_window(Window& window, const Kernel& kernel, int width);

// Cuts them into units, for vectors of `width` elements.
void align_window(Window& window, const Kernel& kernel, int width);
void align_interleaved_store(Window& window, const Kernel& kernel, int width);

// Where Selects only choose among aligned windows, as among the parts of a concatenation, one load
// can take its address from the chosen one. Makes them alternatives, and returns those Selects.
std::vector<int> choose_by_address(std::vector<Window>& windows, const Kernel& kernel);

}  // namespace vj
