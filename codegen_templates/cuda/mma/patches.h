// The patches of dense images with their channels last, as an operand that is never stored.
//
// It has a row for each position of the window. Its columns go through the taps, and for each
// through the channels, which are padded with zeros to whole boxes. Where that saves
// work, these have half the usual length, and each half of a step or box has a tap of its own.
#pragma once

#include "common/indexing.h"
#include "common/mma/sizes.h"

struct Patches {
  // Tap t of position p is at p * stride + t * dilation - padding. Outside the image it reads 0.
  struct Axis {
    Divisor positions, taps;
    i64 size, stride, dilation, padding;
  };

  i64 images;  // for each matrix of a batch
  i64 channels;
  Divisor boxes;             // for each tap
  Axis axes[kMaxPatchAxes];  // the last first, here and below

  template <int Axes>
  struct Window {
    int image, corner[Axes];
  };

  template <int Axes>
  struct Tap {
    int channel, offsets[Axes];
  };

  template <int Axes>
  VJ_INLINE Window<Axes> window(int matrix, int position) const {
    Window<Axes> found;
    VJ_UNROLL
    for (int d = 0; d < Axes; ++d) {
      found.corner[d] =
          pop_coordinate(position, axes[d].positions) * static_cast<int>(axes[d].stride) -
          static_cast<int>(axes[d].padding);
    }
    found.image = matrix * static_cast<int>(images) + position;
    return found;
  }

  // That of a box of columns. Past the last, it has no channels.
  template <int Axes>
  VJ_INLINE Tap<Axes> tap(int box, int in_box) const {
    Tap<Axes> found{pop_coordinate(box, boxes) * in_box};
    VJ_UNROLL
    for (int d = 0; d < Axes; ++d)
      found.offsets[d] = pop_coordinate(box, axes[d].taps) * static_cast<int>(axes[d].dilation);
    if (box > 0) found.channel = static_cast<int>(channels);
    return found;
  }

  // Its number among those of all images, or -1 in the padding.
  template <int Axes>
  VJ_INLINE int pixel(const Window<Axes>& window, const Tap<Axes>& tap) const {
    u32 number = window.image;
    bool is_inside = true;
    VJ_UNROLL
    for (int d = Axes - 1; d >= 0; --d) {
      const u32 at = window.corner[d] + tap.offsets[d], size = static_cast<u32>(axes[d].size);
      is_inside &= at < size;
      number = number * size + at;
    }
    return is_inside ? static_cast<int>(number) : -1;
  }
};
