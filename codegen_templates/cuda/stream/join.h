// Finishes a stream whose rows were split among blocks, as a long cache's keys are for a few
// queries. A warp takes a row, and joins its parts in a fixed order.
#pragma once

#include "cuda/stream/tiles.h"

template <StreamConfig Config, class Functor>
struct JoinSplits {
  using Parts = SplitParts<Config, Functor>;
  using State = typename Parts::State;
  struct Args {
    StreamSizes sizes;
    Parts parts;
    typename Functor::Args functor;
  };
  static constexpr int kThreads = kJoinWarps * kWarp;

  static VJ_INLINE void run(const Args& args) {
    const i64 position = thread_number(kThreads) / kWarp;
    if (position >= args.sizes.batch * args.sizes.rows) return;
    const auto splits = static_cast<int>(args.sizes.splits);
    const auto lane = static_cast<int>(threadIdx.x % kWarp);
    const State* const states = args.parts.states + position * splits;
    State state;
#pragma unroll 1
    for (int i = lane; i < splits; i += kWarp) state.join(states[i]);
#pragma unroll 1
    for (int distance = 1; distance < kWarp; distance *= 2)
      state.join(shuffle_xor(state, distance));
    state = shuffle_from<kWarp>(state, 0);

    typename Functor::Checks checks{args.functor};
    f32 factors[kMaxMixes];
    Functor::row(args.functor, position)
        .finish(args.functor, checks, state.peak.peak, state.totals, lane == 0, factors);
    Functor::each_result(args.functor, [&](auto mix, auto* result, auto... remainder) {
      constexpr int kFeatures = Config.features_of(mix.value);
      constexpr int kFirst = Config.sums_before(mix.value);
#pragma unroll 1
      for (int first = kWidth * lane; first < kFeatures; first += kWidth * kWarp) {
        const Vec<f32, kWidth> sums = sum_of<Functor::decays(mix.value)>(
            args.parts.sums + position * splits * Parts::kSums + kFirst + first, states, splits,
            state.peak.peak);
        VJ_UNROLL
        for (int e = 0; e < kWidth; ++e) {
          const i64 at = place_of<Config.mixes[mix.value].is_transposed, kFeatures>(
              args.sizes, position, first + e);
          const f32 value = sums[e] * factors[mix.value];
          store(value, result + at), (store(rounded_away(value, remainder), remainder + at), ...);
        }
      }
    });
  }

 private:
  static constexpr int kWidth = 4, kAtOnce = 16;  // features of a thread, and splits that it loads

  template <bool Decays>
  static VJ_INLINE Vec<f32, kWidth> sum_of(const f32* sums, const State* states, int splits,
                                           f32 peak) {
    Vec<f32, kWidth> total{};
#pragma unroll 1
    for (int first = 0; first < splits; first += kAtOnce) {
      Packed<f32, kWidth> parts[kAtOnce];
      f32 peaks[kAtOnce];
      VJ_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const bool exists = first + i < splits;
        parts[i] = parts[i].load_if(exists, sums + (first + i) * Parts::kSums);
        peaks[i] = Decays && exists ? states[first + i].peak.peak : peak;
      }
      VJ_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const f32 decay = !Decays || peaks[i] == peak ? 1 : math::exp(peaks[i] - peak);
        VJ_UNROLL
        for (int e = 0; e < kWidth; ++e) total[e] = math::fma(parts[i][e], decay, total[e]);
      }
    }
    return total;
  }

  template <bool IsTransposed, int Features>
  static VJ_INLINE i64 place_of(const StreamSizes& sizes, i64 position, int feature) {
    if constexpr (!IsTransposed) return position * Features + feature;
    const auto row = static_cast<u32>(position) % static_cast<u32>(sizes.rows);
    return (position - row) * Features + feature * sizes.rows + row;
  }

  template <class T>
  static VJ_INLINE void store(f32 value, T* place) {
    *place = to<T>(value);
  }
};
