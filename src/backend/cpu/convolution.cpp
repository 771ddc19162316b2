// A convolution is a product with its patches. That matrix exists only as one block for each
// thread, which stays in its cache:
//
//   output = patches @ weight.T    a block is copied from the input, and multiplied
//   weight = output.T @ patches    likewise
//   patches = output @ weight      a block is computed, and added into the input
//
// Each task writes a part of the result that is its own. Tasks depend on the shapes alone, so the
// bits do not depend on the number of threads.
#include <algorithm>
#include <bit>

#include "backend/cpu/openblas.h"
#include "backend/cpu/patches.h"
#include "backend/cpu/products.h"

namespace vj {
namespace {

// Of a block. BLAS repacks the weights for each, so it needs many rows.
constexpr int64_t kBlockRows = 512, kBlockColumnBytes = 1280;
// Work is cut finer for as long as there are few tasks, but not below these sides.
constexpr int64_t kManyTasks = 16, kLeastRows = 96, kLeastFilters = 64;
// A task of the input's gradient is long beside what it shares, unless it would hold up an
// interrupt.
constexpr int64_t kOverlapsInTask = 16, kTermsInTask = int64_t{1} << 31;

// Cuts 0 to `total` into pieces that are nearly equal.
struct Pieces {
  int64_t total, pieces;

  static Pieces at_most(int64_t size, int64_t total) { return {total, ceil_div(total, size)}; }

  // Finer, if `others` tasks for each piece are few, but to pieces of no less than `least`.
  Pieces refined(int64_t others, int64_t least) const {
    const int64_t wanted = std::min(ceil_div(kManyTasks, others), floor_pow2(total / least));
    return {total, std::max(pieces, wanted)};
  }

  Interval operator[](int64_t i) const { return {start(i), start(i + 1)}; }
  int64_t start(int64_t i) const { return total / pieces * i + std::min(i, total % pieces); }
};

// The input as a sequence of slices, which are the steps along the batch and the outermost axis.
class Slices {
 public:
  Slices(const Convolution& c, int64_t block_columns)
      : elements_(c.groups * c.channels), columns_(c.channels) {
    const auto* axis = c.axes.begin();
    while (axis != &c.axes.back() && axis->input == 1 && axis->output == 1) ++axis;
    axis_ = *axis;
    while (++axis != c.axes.end()) {
      elements_ *= axis->input;
      positions_ *= axis->output;
      columns_ *= axis->taps;
    }
    // A block's windows that straddle two tasks are computed by both.
    const int64_t overlap =
        std::min(axis_.taps - 1, ceil_div(block_columns - 1, columns_)) * axis_.dilation;
    const int64_t block = ceil_div(kBlockRows, positions_) * axis_.stride;
    const int64_t quick = kTermsInTask / positions_ / (c.groups * c.filters) / c.depth();
    const int64_t wanted =
        std::max({block, overlap, std::min(kOverlapsInTask * overlap, quick * axis_.stride)});
    count_ = c.batch * axis_.input;
    if (c.batch >= kManyTasks && wanted >= axis_.input / 2) {  // no window straddles two images
      in_task_ =
          std::clamp<int64_t>(wanted / axis_.input, 1, c.batch / kManyTasks * 2) * axis_.input;
    } else {
      const int64_t least = std::max(ceil_div(block * kLeastRows, kBlockRows), 4 * overlap);
      in_task_ = ceil_div(count_, Pieces::at_most(wanted, count_).refined(1, least).pieces);
    }
  }

  int64_t tasks() const { return ceil_div(count_, in_task_); }

  Interval elements_of(int64_t task) const {
    return {slices_of(task).first * elements_, slices_of(task).end * elements_};
  }

  // Those whose windows may reach the task's elements with these columns.
  Interval positions_of(int64_t task, Interval columns) const {
    const auto ending_at = [&](int64_t slice, int64_t reach) {  // the first to get that far
      const int64_t distance = std::max<int64_t>(slice % axis_.input + axis_.padding - reach, 0);
      const int64_t step = std::min(ceil_div(distance, axis_.stride), axis_.output);
      return (slice / axis_.input * axis_.output + step) * positions_;
    };
    const int64_t near = columns.first / columns_, far = (columns.end - 1) / columns_;
    const bool wraps = near / axis_.taps != far / axis_.taps;  // to a tap of an outer axis
    const auto [first, end] = slices_of(task);
    return {ending_at(first, (wraps ? axis_.taps - 1 : far % axis_.taps) * axis_.dilation),
            ending_at(end - 1, (wraps ? 0 : near % axis_.taps) * axis_.dilation - 1)};
  }

 private:
  Interval slices_of(int64_t task) const {
    return {task * in_task_, std::min(count_, (task + 1) * in_task_)};
  }

  Convolution::Axis axis_;
  int64_t elements_, positions_ = 1, columns_;  // for each step or tap along that axis
  int64_t count_, in_task_;
};

bool takes_each_once(const Convolution::Axis& axis) {
  return axis.taps == 1 && axis.stride == 1 && axis.padding == 0 && axis.output == axis.input;
}

template <class T>
class BlockedConvolution : public Launchable {
 public:
  explicit BlockedConvolution(const Convolution& c)
      : c_(c),
        columns_(Pieces::at_most(kBlockColumns, c.depth())),
        rows_(c.computes == Convolution::kWeight
                  ? Pieces{c.positions(), c.parts}
                  : Pieces::at_most(kBlockRows, c.positions()).refined(c.groups, kLeastRows)),
        filters_(Pieces{c.filters, 1}.refined(tasks_for_filters(), kLeastFilters)),
        slices_(c, columns_[0].size()),
        is_pointwise_(std::ranges::all_of(c.axes, takes_each_once)) {}

  void run(const Launch& launch, std::span<const int64_t> words) const override {
    const Arrays arrays{std::bit_cast<T*>(words[0]),
                        {std::bit_cast<T*>(words[1]), c_.depth()},
                        {std::bit_cast<T*>(words[2]), c_.groups * c_.filters}};
    const auto run_tasks = [&](int64_t first, int64_t last) {
      for (int64_t task = first; task < last; ++task) {
        if (c_.computes == Convolution::kInput) compute_input(arrays, task);
        if (c_.computes == Convolution::kWeight) compute_weight(arrays, task);
        if (c_.computes == Convolution::kOutput) compute_output(arrays, task);
      }
    };
    const int64_t tasks = c_.computes == Convolution::kInput
                              ? slices_.tasks()
                              : tasks_for_filters() * filters_.pieces;
    run_blocks(tasks, launch.work, run_tasks, &use_);
  }

 private:
  static constexpr int64_t kBlockColumns = kBlockColumnBytes / sizeof(T);

  struct Arrays {
    T* input;
    Matrix<T> weight, output;
  };

  static Matrix<const T> plain(Matrix<T> x) { return {x.data, x.leading}; }
  static Matrix<const T> turned(Matrix<T> x) { return {x.data, x.leading, true}; }

  static Matrix<T> own_block(const PatchColumns& columns) {
    thread_local std::vector<T> block(kBlockRows * kBlockColumns);
    return {block.data(), columns.width()};
  }

  // Where the input is its own patches.
  Matrix<T> in_place(T* input, Interval rows, int64_t group, int64_t column) const {
    return Matrix<T>{input, c_.groups * c_.channels}.from(rows.first, group * c_.channels + column);
  }

  // Calls f(positions) for each block of these.
  template <class F>
  static void for_each_block(Interval positions, F f) {
    const Pieces cut = Pieces::at_most(kBlockRows, positions.size());
    for (int64_t i = 0; i < cut.pieces; ++i)
      f(Interval{positions.first + cut[i].first, positions.first + cut[i].end});
  }

  int64_t tasks_for_filters() const {
    return c_.groups * rows_.pieces * (c_.computes == Convolution::kWeight ? columns_.pieces : 1);
  }

  Matrix<const T> patches(T* input, Interval rows, int64_t group, Interval columns) const {
    if (is_pointwise_) return plain(in_place(input, rows, group, columns.first));
    const PatchColumns taken(c_, group, columns);
    const Matrix<T> block = own_block(taken);
    taken.gather(input, rows, block.data);
    return plain(block);
  }

  void compute_output(const Arrays& arrays, int64_t task) const {
    const Interval filters = filters_[next_digit(task, filters_.pieces)];
    const int64_t group = next_digit(task, c_.groups), filter = group * c_.filters + filters.first;
    const Interval rows = rows_[task];
    for (int64_t i = 0; i < columns_.pieces; ++i) {
      blas_.multiply(rows.size(), filters.size(), columns_[i].size(),
                     patches(arrays.input, rows, group, columns_[i]),
                     turned(arrays.weight.from(filter, columns_[i].first)),
                     arrays.output.from(rows.first, filter), i > 0);
    }
  }

  void compute_weight(const Arrays& arrays, int64_t task) const {
    const Interval filters = filters_[next_digit(task, filters_.pieces)];
    const Interval columns = columns_[next_digit(task, columns_.pieces)];
    const int64_t group = next_digit(task, c_.groups), filter = group * c_.filters + filters.first;
    const Matrix<T> part =
        arrays.weight.from(task * c_.groups * c_.filters + filter, columns.first);
    for_each_block(rows_[task], [&](Interval rows) {
      blas_.multiply(filters.size(), columns.size(), rows.size(),
                     turned(arrays.output.from(rows.first, filter)),
                     patches(arrays.input, rows, group, columns), part,
                     rows.first > rows_[task].first);
    });
  }

  void compute_input(const Arrays& arrays, int64_t task) const {
    const Interval own = slices_.elements_of(task);
    if (!is_pointwise_) std::fill(arrays.input + own.first, arrays.input + own.end, T{});
    for (int64_t i = 0; i < columns_.pieces; ++i) {
      for_each_block(slices_.positions_of(task, columns_[i]), [&](Interval rows) {
        for (int64_t group = 0; group < c_.groups; ++group)
          add_block(arrays, own, rows, group, columns_[i]);
      });
    }
  }

  void add_block(const Arrays& arrays, Interval own, Interval rows, int64_t group,
                 Interval columns) const {
    const auto multiply_into = [&](Matrix<T> block) {
      blas_.multiply(rows.size(), columns.size(), c_.filters,
                     plain(arrays.output.from(rows.first, group * c_.filters)),
                     plain(arrays.weight.from(group * c_.filters, columns.first)), block);
    };
    if (is_pointwise_) return multiply_into(in_place(arrays.input, rows, group, columns.first));
    const PatchColumns taken(c_, group, columns);
    const Matrix<T> block = own_block(taken);
    multiply_into(block);
    taken.scatter(block.data, rows, own, arrays.input);
  }

  Convolution c_;
  Pieces columns_, rows_, filters_;
  Slices slices_;
  bool is_pointwise_;
  Blas<T> blas_;
  Lockable& use_ = serial_blas();
};

}  // namespace

std::shared_ptr<Launchable> prepare_blas(const Convolution& convolution) {
  if (convolution.dtype == DType::Float64)
    return std::make_shared<BlockedConvolution<double>>(convolution);
  ensure(convolution.dtype == DType::Float32, "a CPU convolution in float32 or float64");
  return std::make_shared<BlockedConvolution<float>>(convolution);
}

}  // namespace vj
