// A streaming kernel with no matrix product, as for sums over pairs of points. Read
// cuda/stream/stream.h first.
//
// A thread keeps a few rows in registers. The warps of a block have the same rows, and take turns
// at kWarp columns, which they pass through shared memory. Several blocks may split the columns.
// All their totals are joined in a fixed order.
#pragma once

#include "cuda/fused/thread_group.h"
#include "cuda/stream/stream.h"

template <int Rows, bool Rescales, class Functor>
struct PointStream {
  using Totals = typename Functor::Totals;
  using State = RowState<Totals, Rescales>;
  struct Args {
    StreamSizes sizes;
    i64 span;  // the columns of each split
    State* scratch;
    u32* counters;
    typename Functor::Args functor;
  };
  static constexpr int kThreads = kPointWarps * kWarp;

  static VJ_INLINE void run(const Args& args) {
    const auto splits = static_cast<u32>(args.sizes.splits), task = blockIdx.x / splits;
    const auto count = static_cast<int>(args.sizes.rows);
    const auto tasks = static_cast<u32>(count + kBlockRows - 1) / kBlockRows;  // of a matrix
    const i64 first = task / tasks * args.sizes.rows;
    const auto top = static_cast<int>(task % tasks * kBlockRows);
    typename Functor::Checks checks{args.functor};
    const auto row_at = [&](int place) {
      return Functor::row(args.functor, first + lesser(top + place, count - 1));
    };

    __shared__ Words<sizeof(State)> of_warps[kPointWarps][kBlockRows];
    {
      Row rows[Rows];
      State states[Rows];
      VJ_UNROLL
      for (int r = 0; r < Rows; ++r) rows[r] = row_at(r * kWarp + lane());
      add_columns(args, checks, first, blockIdx.x % splits, rows, states);
      VJ_UNROLL
      for (int r = 0; r < Rows; ++r)
        of_warps[warp()][r * kWarp + lane()] = bit_cast<Words<sizeof(State)>>(states[r]);
    }
    __syncthreads();

    const bool joins = threadIdx.x < kBlockRows;
    const int own = threadIdx.x % kBlockRows;
    State state;
    const auto join_all = [&](u32 parts, auto part_at) {
      state = {};
#pragma unroll 1
      for (u32 i = 0; joins && i < parts; ++i) state.join(part_at(i));
    };
    join_all(kPointWarps, [&](u32 i) { return bit_cast<State>(of_warps[i][own]); });
    if (splits > 1) {
      State* const parts = args.scratch + i64{task} * splits * kBlockRows + own;
      if (joins) parts[blockIdx.x % splits * kBlockRows] = state;
      if (!arrives_last(args.counters + task, splits)) return;
      join_all(splits, [&](u32 i) { return parts[i * kBlockRows]; });
    }
    if (joins && top + own < count)
      row_at(own).finish(args.functor, checks, state.peak.peak, state.totals, true, nullptr);
  }

 private:
  using Row = typename Functor::Row;
  using Column = typename Functor::Column;
  static constexpr int kBlockRows = Rows * kWarp;

  static VJ_INLINE int lane() { return static_cast<int>(threadIdx.x % kWarp); }
  static VJ_INLINE int warp() { return static_cast<int>(threadIdx.x / kWarp); }

  // A float sum carries what its roundings have lost on to its next part (Kahan, 1965).
  static VJ_INLINE void add_part(Totals& totals, Totals& carries, Totals& parts) {
    totals.each(
        []<bool, class Monoid, class T>(Monoid monoid, T& total, T& carry, T part) {
          if constexpr (is_same<Monoid, Sum> && is_real<T>) {
            const T sum = total + (part += carry), lost = part - (sum - total);
            total = sum, carry = math::abs(lost) < highest<T>() ? lost : 0;
          } else {
            total = monoid(total, part);
          }
        },
        carries, parts);
  }

  static VJ_INLINE void add_columns(const Args& args, typename Functor::Checks& checks, i64 first,
                                    u32 split, const Row (&rows)[Rows], State (&states)[Rows]) {
    struct alignas(sizeof(Column) > 8 ? 16 : sizeof(Column) > 4 ? 8 : 4) Slot {
      Column column;
    };
    __shared__ Slot slots[kPointWarps][kWarp];
    const auto start = static_cast<int>(split * args.span);
    const int end = static_cast<int>(math::minimum(start + args.span, args.sizes.columns));
    const auto column_at = [&](int left) {
      return Functor::column(args.functor, first, lesser(left + lane(), end - 1));
    };
    Totals carries[Rows];
    Column next = column_at(start + warp() * kWarp);
#pragma unroll 1
    for (int left = start + warp() * kWarp; left < end; left += kThreads) {
      __syncwarp();
      slots[warp()][lane()].column = next;
      __syncwarp();
      next = column_at(left + kThreads);
      Totals parts[Rows];
      const auto add_group = [&]<int Count>(int place) {
        Slot staged[Count];
        VJ_UNROLL
        for (int c = 0; c < Count; ++c) staged[c] = slots[warp()][place + c];
        VJ_UNROLL
        for (int r = 0; r < Rows; ++r) {
          f32 scores[Count] = {}, peak = lowest<f32>();
          VJ_UNROLL
          for (int c = 0; c < Count; ++c) {
            if constexpr (Rescales) {
              scores[c] = rows[r].template score<false>(args.functor, checks, staged[c].column,
                                                        left + place + c, nullptr);
              peak = math::maximum(peak, scores[c]);
            }
          }
          states[r].raise(peak, carries[r], parts[r]);
          VJ_UNROLL
          for (int c = 0; c < Count; ++c) {
            rows[r].template add<false>(args.functor, checks, staged[c].column, left + place + c,
                                        nullptr, scores[c], states[r].peak.shift,
                                        weight_exp(scores[c] - states[r].peak.shift), true,
                                        parts[r], nullptr);
          }
        }
      };
      const int count = lesser(end - left, kWarp);
      int place = 0;
#pragma unroll 1
      for (; place + kPointGroup <= count; place += kPointGroup)
        add_group.template operator()<kPointGroup>(place);
#pragma unroll 1
      for (; place < count; ++place) add_group.template operator()<1>(place);
      VJ_UNROLL
      for (int r = 0; r < Rows; ++r) add_part(states[r].totals, carries[r], parts[r]);
    }
  }
};
