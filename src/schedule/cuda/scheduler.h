// Schedules for a GPU. Each keeps enough bytes in flight to cover the latency of memory, in
// accesses as wide as the arrays allow. benchmarks/sweep.py shows the effect of the constants.
//
// scheduler.cpp chooses the template and has what all of them share. The other files each divide
// the work for one family of templates.
#pragma once

#include "schedule/access.h"
#include "schedule/targets.h"

namespace vj {

class CudaScheduler {
 public:
  CudaScheduler(Schedule& schedule, Kernel& kernel, const Target& target);

  void run();

 private:
  static constexpr int kThreads = 256;
  static constexpr int kMinRowThreads = 8;    // so that neighbouring threads fill a 128-byte line
  static constexpr int kMaxRowThreads = 512;  // leaves each thread 128 registers
  static constexpr int kMaxVectorsInFlight = 16;
  static constexpr int kHeldElements = 32;    // of a row in a thread
  static constexpr int kLookBackBytes = 128;  // for each thread: long chunks look back less often

  // scheduler.cpp
  void choose_vector_width();
  void find_neighbours();
  void schedule_vectors();
  void try_peeling();
  void choose_tail_and_index();
  void choose_prefetches();
  void vectorise_indirect_accesses();
  int vectors_for(int bytes, int most) const;
  int vectors_in_flight(int most) const;
  int usual_vectors() const { return vectors_in_flight(large_ ? kMaxVectorsInFlight : 4); }
  int look_back_vectors() const {
    return vectors_for(kLookBackBytes, kHeldElements / s_.vector_width);
  }
  int registers_for(int bytes_each) const;
  void set_resident_blocks(int registers, int most);
  void try_splitting(int64_t chunks, int64_t blocks_each);
  void look_back(int64_t chunks);

  // pointwise.cpp
  void schedule_pointwise();
  bool try_transpose();

  // cells.cpp
  bool has_short_rows() const;
  void schedule_cells();

  // rows.cpp
  int64_t row_vectors() const { return length() / s_.vector_width; }
  int64_t usual_threads_per_row() const;
  void set_threads(int64_t per_row, int64_t per_block);
  void set_threads_per_row(int64_t per_row);
  int cluster_registers() const;
  void hold_rows();
  void hold_cross_row_totals();
  void stream_rows();

  // columns.cpp
  int64_t column_chunks() const;
  int64_t threads_across(int64_t most) const;
  void set_across(int64_t across);
  bool fills_waves() const;
  bool try_holding_columns();
  void schedule_columns();
  void scan_states_down_columns();

  int64_t rows() const { return row_count(kernel_.axes); }
  int64_t length() const { return row_length(kernel_.axes); }
  int vector_bytes() const { return element_bytes_ * s_.vector_width; }

  Schedule& s_;
  Kernel& kernel_;
  const Target& target_;
  VectorAccesses accesses_;
  int state_bytes_;
  int ideal_width_ = 1;
  bool scans_, reduces_;
  bool rereads_;           // it takes more than one pass
  bool large_;             // otherwise it gets the kernel that is quickest to compile
  int element_bytes_ = 0;  // streamed in for each point of the space
  int loaded_bytes_ = 0;   // likewise, with those that are read a few times
};

}  // namespace vj
