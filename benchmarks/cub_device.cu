// CUB's device-wide algorithms along the rows of a matrix, for cub_device.py. As in CUB, a call
// with no scratch only sets `bytes`.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/cub.cuh>

struct Call {
  void* scratch;
  size_t bytes;
  const void* in;
  void* out;
  const int* indices_in;  // only to sort pairs
  int* indices_out;
  int rows, length;
};

struct RowOf {
  int length;
  __host__ __device__ int operator()(int position) const { return position / length; }
};

struct StartOf {
  int length;
  __host__ __device__ int operator()(int row) const { return row * length; }
};

template <class F>
auto tabulate(F f) {
  return thrust::make_transform_iterator(thrust::counting_iterator<int>(0), f);
}

template <class T>
cudaError_t sort(Call& c) {
  const auto* in = static_cast<const T*>(c.in);
  auto* out = static_cast<T*>(c.out);
  const auto starts = tabulate(StartOf{c.length});
  const int size = c.rows * c.length;
  if (c.indices_in == nullptr) {
    if (c.rows == 1) return cub::DeviceRadixSort::SortKeys(c.scratch, c.bytes, in, out, size);
    return cub::DeviceSegmentedRadixSort::SortKeys(c.scratch, c.bytes, in, out, size, c.rows,
                                                   starts, starts + 1);
  }
  if (c.rows == 1) {
    return cub::DeviceRadixSort::SortPairs(c.scratch, c.bytes, in, out, c.indices_in, c.indices_out,
                                           size);
  }
  return cub::DeviceSegmentedRadixSort::SortPairs(c.scratch, c.bytes, in, out, c.indices_in,
                                                  c.indices_out, size, c.rows, starts, starts + 1);
}

extern "C" {

cudaError_t sort_float32(Call& c) { return sort<float>(c); }
cudaError_t sort_float64(Call& c) { return sort<double>(c); }

cudaError_t cumsum_float32(Call& c) {
  const auto* in = static_cast<const float*>(c.in);
  auto* out = static_cast<float*>(c.out);
  if (c.rows == 1) return cub::DeviceScan::InclusiveSum(c.scratch, c.bytes, in, out, c.length);
  return cub::DeviceScan::InclusiveSumByKey(c.scratch, c.bytes, tabulate(RowOf{c.length}), in, out,
                                            c.rows * c.length);
}

cudaError_t sum_float32(Call& c) {
  const auto* in = static_cast<const float*>(c.in);
  auto* out = static_cast<float*>(c.out);
  if (c.rows == 1) return cub::DeviceReduce::Sum(c.scratch, c.bytes, in, out, c.length);
  const auto starts = tabulate(StartOf{c.length});
  return cub::DeviceSegmentedReduce::Sum(c.scratch, c.bytes, in, out, c.rows, starts, starts + 1);
}
}
