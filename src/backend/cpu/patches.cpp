#include "backend/cpu/patches.h"

#include <algorithm>
#include <span>

namespace vj {
namespace {

constexpr int64_t kShortRun = 12;  // shorter ones are quicker to move an element at a time

}  // namespace

PatchColumns::PatchColumns(const Convolution& c, int64_t group, Interval columns)
    : axes_(c.axes), pixel_(c.groups * c.channels), line_(axes_[2].input * pixel_) {
  offsets_.reserve(columns.size());
  for (int64_t column = columns.first; column < columns.end;) {
    int64_t rest = column;
    const int64_t channel = next_digit(rest, c.channels);
    const int64_t across = next_digit(rest, axes_[2].taps) * axes_[2].dilation;
    const int64_t line = next_digit(rest, axes_[1].taps) * axes_[1].dilation;
    const Run run{rest * axes_[0].dilation, line, across * pixel_ + group * c.channels + channel,
                  std::min(c.channels - channel, columns.end - column)};
    Run* const last = runs_.empty() ? nullptr : &runs_.back();
    if (last != nullptr && last->plane == run.plane && last->line == run.line &&
        last->start + last->length == run.start) {
      last->length += run.length;
    } else {
      runs_.push_back(run);
    }
    for (int64_t e = 0; e < run.length; ++e)
      offsets_.push_back((run.plane * axes_[1].input + run.line) * line_ + run.start + e);
    column += run.length;
  }
  has_short_runs_ = width() < kShortRun * std::ssize(runs_);
}

template <class F>
void PatchColumns::for_each_window(Interval positions, F f) const {
  const auto& [planes, lines, pixels] = axes_;
  const auto fits = [](const Convolution::Axis& axis, int64_t first) {
    return first >= 0 && first + axis.span() <= axis.input;
  };
  for (int64_t position = positions.first; position < positions.end;) {
    int64_t image = position;
    const int64_t first = next_digit(image, pixels.output);
    const int64_t line = next_digit(image, lines.output) * lines.stride - lines.padding;
    const int64_t plane = next_digit(image, planes.output) * planes.stride - planes.padding;
    const int64_t origin = ((image * planes.input + plane) * lines.input + line) * line_;
    const bool has_all_lines = fits(planes, plane) && fits(lines, line);
    const int64_t count = std::min(pixels.output - first, positions.end - position);
    for (int64_t x = first; x < first + count; ++x) {
      const int64_t left = x * pixels.stride - pixels.padding, start = left * pixel_;
      f(Window{plane, line, start, origin + start, has_all_lines && fits(pixels, left)});
    }
    position += count;
  }
}

template <class F>
void PatchColumns::for_each_run(const Window& window, F f) const {
  int64_t column = 0;
  for (const Run& run : runs_) {
    const int64_t plane = window.plane + run.plane, line = window.line + run.line;
    const int64_t start = window.start + run.start, skipped = std::max<int64_t>(-start, 0);
    const int64_t length = std::min(run.length, line_ - start) - skipped;
    if (length > 0 && plane >= 0 && plane < axes_[0].input && line >= 0 && line < axes_[1].input)
      f(column + skipped, length);
    column += run.length;
  }
}

template <class T>
void PatchColumns::gather(const T* input, Interval positions, T* block) const {
  const std::span offsets(offsets_);
  for_each_window(positions, [&](const Window& window) {
    T* row = std::exchange(block, block + offsets.size());
    if (window.is_inside && has_short_runs_) {
      for (const int64_t offset : offsets) *row++ = input[window.corner + offset];
      return;
    }
    if (!window.is_inside) std::fill_n(row, offsets.size(), T{});
    for_each_run(window, [&](int64_t column, int64_t length) {
      std::copy_n(input + (window.corner + offsets[column]), length, row + column);
    });
  });
}

template <class T>
void PatchColumns::scatter(const T* block, Interval positions, Interval own, T* input) const {
  const std::span offsets(offsets_);
  for_each_window(positions, [&](const Window& window) {
    const T* row = std::exchange(block, block + offsets.size());
    if (window.is_inside && has_short_runs_ && window.corner + offsets.front() >= own.first &&
        window.corner + offsets.back() < own.end) {
      for (const int64_t offset : offsets) input[window.corner + offset] += *row++;
      return;
    }
    for_each_run(window, [&](int64_t column, int64_t length) {
      const int64_t place = window.corner + offsets[column];
      const int64_t end = std::min(length, own.end - place);
      for (int64_t e = std::max<int64_t>(own.first - place, 0); e < end; ++e)
        input[place + e] += row[column + e];
    });
  });
}

template void PatchColumns::gather(const float*, Interval, float*) const;
template void PatchColumns::gather(const double*, Interval, double*) const;
template void PatchColumns::scatter(const float*, Interval, Interval, float*) const;
template void PatchColumns::scatter(const double*, Interval, Interval, double*) const;

}  // namespace vj
