// A transposed convolution, as a product for each phase: the pixels of the result that lie a whole
// number of strides apart.
//
// Only every stride-th tap reaches those, so a phase is a convolution with a stride of 1 and taps
// of its own. Its terms go through those taps, and for each through the channels of the patches.
// The right operand is the whole weight, with a row for each of those channels. An axis has a
// stride or a dilation, but not both.
#pragma once

#include "cuda/mma/patches.h"

struct Phases {
  struct Axis {
    Divisor stride;
    Divisor taps[2];  // of a phase, and of one that has one more. 1 stands in for none
    i64 fewer;        // the first of those
    i64 longer;       // a phase has one more if its first tap is below this
    i64 first_tap;    // of phase 0
    i64 offset;       // of that tap in the patches' window. Later taps lie further back
    i64 dilation;
    i64 size;     // of the result
    i64 columns;  // of the weight, from one tap to the next
  };
  Axis axes[kMaxPatchAxes];  // the last first

  template <int Axes>
  struct Phase {
    int taps = 1;
    int column = 0;  // of its first tap
    int offsets[Axes];
    u32 longer = 0;  // a bit for each axis
  };

  template <int Axes>
  VJ_INLINE Phase<Axes> phase(int number) const {
    Phase<Axes> found;
    VJ_UNROLL
    for (int d = 0; d < Axes; ++d) {
      const Axis& axis = axes[d];
      const int stride = static_cast<int>(axis.stride.size);
      const int tap = pop_coordinate(number, axis.stride) + static_cast<int>(axis.first_tap);
      const int first = tap < stride ? tap : tap - stride;
      const int extra = first < static_cast<int>(axis.longer) ? 1 : 0;
      found.taps *= static_cast<int>(axis.fewer) + extra;
      found.column += first * static_cast<int>(axis.columns);
      found.offsets[d] = static_cast<int>(axis.offset) + (tap < stride ? 0 : 1);
      found.longer |= extra << d;
    }
    return found;
  }

  template <int Axes>
  struct Step {
    Patches::Tap<Axes> tap;
    int column;  // of the weight, whose row is the tap's channel
  };

  template <int Axes>
  VJ_INLINE Step<Axes> step(const Patches& patches, const Phase<Axes>& phase, int box,
                            int in_box) const {
    Step<Axes> found{{pop_coordinate(box, patches.boxes) * in_box}, phase.column};
    VJ_UNROLL
    for (int d = 0; d < Axes; ++d) {
      const Axis& axis = axes[d];
      const int later = pop_coordinate(box, axis.taps[phase.longer >> d & 1]);
      found.tap.offsets[d] = phase.offsets[d] - later * static_cast<int>(axis.dilation);
      found.column += later * static_cast<int>(axis.stride.size) * static_cast<int>(axis.columns);
    }
    if (box > 0) found.tap.channel = static_cast<int>(patches.channels);
    return found;
  }

  // The result's pixel for a position of a phase, or -1 past the end of an axis.
  template <int Axes>
  VJ_INLINE int pixel(const Patches& patches, int phase, int position) const {
    u32 number = 0, period = 1;
    bool is_inside = true;
    VJ_UNROLL
    for (int d = 0; d < Axes; ++d) {
      const auto size = static_cast<u32>(axes[d].size);
      const u32 at = pop_coordinate(position, patches.axes[d].positions) *
                         static_cast<u32>(axes[d].stride.size) +
                     pop_coordinate(phase, axes[d].stride);
      is_inside &= at < size;
      number += at * period;
      period *= size;
    }
    return is_inside ? static_cast<int>(number + position * period) : -1;
  }
};
