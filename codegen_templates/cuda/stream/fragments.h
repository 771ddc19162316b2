// A streaming kernel's arithmetic, on the tensor cores' sums where they lie in registers. Number
// 4j + 2h + e of a thread's is in row lane / 4 + 8h of its warp, and column 8j + 2 (lane % 4) + e.
#pragma once

#include "cuda/stream/arrays.h"
#include "cuda/stream/scans.h"

// All that a thread keeps of its two rows.
template <StreamConfig Config, class Functor>
class FragmentRows {
  using Args = typename Functor::Args;
  using Totals = typename Functor::Totals;
  static constexpr f32 kMaxFoldedShift = 128;
  static constexpr int kScaledExponent = 14, kLeastExponent = -100;  // of a scaled mix's weights

 public:
  static constexpr int kPairs = Config.columns / 2;  // of a tile, in each thread
  using Sums = f32[Config.source_count][kPairs];
  using Weights = f32[kMaxMixes + 1][kPairs];  // the last are those that are kept
  static constexpr int kResults = Config.mix_count > 0 ? Config.sums_before(Config.mix_count) / 2
                                                       : 1;
  using Results = f32[kResults];  // the sums of all the mixes

  // Rows past the last repeat it. `fetched` is shared memory, for Config.bytes_fetched().
  VJ_INLINE FragmentRows(const Args& a, const StreamSizes& sizes, int matrix, int first,
                         const u8* fetched)
      : a_(a),
        sizes_(sizes),
        fetched_(fetched),
        matrix_(matrix),
        first_(first),
        row_(first + static_cast<int>(threadIdx.x % kWarp / kQuad)),
        checks_{a},
        rows_{Functor::row(a, position(0)), Functor::row(a, position(1))},
        scans_(a, sizes, matrix, first) {}

  VJ_INLINE bool can_take_full_tiles() const {
    if constexpr (Config.rescales) {
      const f32 scale = rows_[0].scale(a_);
      return scale > 0 && scale < kMaxFoldedShift;
    }
    return true;
  }

  // Once for each tile, after the one before has been taken in.
  VJ_INLINE void fetch(int left) const {
    if constexpr (Config.fetch != Fetch::None)
      FetchedPairs<Config, Functor>{fetched_}.start(a_, rows_, left, rows_left(), columns());
  }

  // Keeps zeros for the tiles that a task, which has not yet started, will skip.
  VJ_INLINE void clear_empty_tiles(StreamTask<Config> task) const {
    if constexpr (Config.kept_width > 0 && Config.is_masked) {
#pragma unroll 1
      while (task.template next_tile<true>())
        keep_pairs<Config, Functor>(a_, rows_, task.left, rows_left(), columns(),
                                    [](int) { return 0.0F; });
    }
  }

  // Takes in the tile that starts at column `left`.
  template <bool Full>
  VJ_INLINE void add(const Sums& sums, const typename Functor::Column* staged, int left,
                     Weights& weights) {
    const int own = static_cast<int>(threadIdx.x % kQuad) * 2;
    const int last = columns() - 1;
    if constexpr (Config.fetch != Fetch::None) FetchedPairs<Config, Functor>::await();
    f32 scanned[Config.scan_count + 1][kPairs] = {};
    const auto each_pair = [&](auto body) {
      Vec<f32, 2> fetched[2] = {};
      VJ_UNROLL
      for (int c = 0; c < kPairs / 2; ++c) {
        const int place = c / 2 * 8 + c % 2 + own;
        const auto of_column = Config.stages_columns ? staged[place] : typename Functor::Column{};
        VJ_UNROLL
        for (int h = 0; h < 2; ++h) {
          const int i = c / 2 * 4 + 2 * h + c % 2;
          f32 given[Config.source_count + 1 + Config.scan_count] = {};
          VJ_UNROLL
          for (int s = 0; s < Config.source_count; ++s) given[s] = sums[s][i];
          VJ_UNROLL
          for (int k = 0; k < Config.scan_count; ++k)
            given[Config.source_count + 1 + k] = scanned[k][i];
          if constexpr (Config.fetch != Fetch::None) {
            if (c % 2 == 0) fetched[h] = FetchedPairs<Config, Functor>{fetched_}.at(h, c / 2);
            given[Config.source_count] = fetched[h][c % 2];
          }
          body(h, i, of_column,
               Full || !Config.loads_pairs ? left + place : lesser(left + place, last), given,
               Full || left + place <= last);
        }
      }
    };
    if constexpr (Config.scan_count > 0) {
      scans_.each([&](auto /*k*/, auto& scan) { scan.start(left); });
      scans_.each([&](auto k, auto& scan) {
        each_pair([&](int h, int i, const auto& of_column, int column, auto& given, bool exists) {
          const f32 term = rows_[h].template term<Full>(a_, checks_, of_column, column, given, k);
          scanned[k.value][i] = exists || Config.scans[k.value].is_down ? term : 0;
        });
        scan.run(scanned[k.value], left);
      });
    }
    f32 scores[kPairs] = {}, exponents[kPairs] = {}, scale = 1;
    if constexpr (Config.rescales) {
      if constexpr (Full) scale = rows_[0].scale(a_);
      each_pair([&](int h, int i, const auto& of_column, int column, auto& given, bool /*exists*/) {
        scores[i] = rows_[h].template score<Full>(a_, checks_, of_column, column, given);
      });
      if (!Full && left + Config.columns - 1 > last) {
        VJ_UNROLL
        for (int i = 0; i < kPairs; ++i)
          scores[i] = i / 4 * 8 + i % 2 <= last - left - own ? scores[i] : lowest<f32>();
      }
      f32 peaks[] = {scores[0], scores[2]};
      VJ_UNROLL
      for (int i = 0; i < kPairs; ++i)
        peaks[i / 2 % 2] = math::maximum(peaks[i / 2 % 2], scores[i]);
      raise_peak(0, peaks[0] * scale), raise_peak(1, peaks[1] * scale);
      find_exponents(scores, scale, exponents);
    }
    Totals parts[2];  // a long row's sum would lose digits if it took each term by itself
    each_pair([&](int h, int i, const auto& of_column, int column, auto& given, bool exists) {
      f32 of_pair[kMaxMixes + 1] = {};
      rows_[h].template add<Full>(a_, checks_, of_column, column, given, scores[i] * scale,
                                  peaks_[h].shift, weight_exp2(exponents[i]), exists, parts[h],
                                  of_pair);
      VJ_UNROLL
      for (int w = 0; w <= kMaxMixes; ++w) weights[w][i] = of_pair[w];
    });
    if constexpr (Config.kept_width > 0) {
      keep_pairs<Config, Functor>(a_, rows_, left, rows_left(), columns(),
                                  [&](int i) { return weights[kMaxMixes][i]; });
    }
    VJ_UNROLL
    for (int h = 0; h < 2; ++h) {
      totals_[h].each(
          [&]<bool Decays>(auto monoid, auto& total, auto part) {
            if constexpr (Decays) total *= decay_[h];
            total = monoid(total, part);
          },
          parts[h]);
    }
    each_number<Config.mix_count>([&](auto mix) {
      if constexpr (Config.mixes[mix.value].is_scaled) scale_weights(mix.value, weights[mix.value]);
    });
  }

  // Brings what earlier tiles added to the peak and the scales of the last that was taken in.
  VJ_INLINE void rescale(Results& results) const {
    const auto multiply = [&](auto mix, const f32(&factors)[2]) {
      constexpr int kFirst = Config.sums_before(mix.value),
                    kEnd = Config.sums_before(mix.value + 1);
      VJ_UNROLL
      for (int i = kFirst / 2; i < kEnd / 2; ++i) results[i] *= factors[i / 2 % 2];
    };
    const auto changes = [](const f32(&factors)[2]) {
      return __any_sync(kWholeWarp, factors[0] != 1 || factors[1] != 1);
    };
    if (Config.rescales && changes(decay_)) {
      each_number<Config.mix_count>([&](auto mix) {
        if constexpr (Functor::decays(mix.value)) multiply(mix, decay_);
      });
    }
    each_number<Config.mix_count>([&](auto mix) {
      if constexpr (Config.mixes[mix.value].is_scaled) {
        if (changes(shrinks_[mix.value])) multiply(mix, shrinks_[mix.value]);
      }
    });
  }

  // Stores the totals and the mixes, or if the rows are split, their `parts`.
  VJ_INLINE void finish(const Results& results, const SplitParts<Config, Functor>& parts,
                        int split) {
    scans_.each([](auto /*k*/, auto& scan) { scan.finish(); });
    f32 factors[2][kMaxMixes] = {{1, 1}, {1, 1}};
    const auto part_of = [&](int h) { return position(h) * sizes_.splits + split; };
    VJ_UNROLL
    for (int h = 0; h < 2; ++h) {
      totals_[h].each([]<bool>(auto monoid, auto& total) {
        total = warp_reduce<decltype(monoid), kQuad>(total);
      });
      const bool stores = exists(h) && threadIdx.x % kQuad == 0;
      if constexpr (Config.is_split) {
        if (stores) parts.states[part_of(h)] = {totals_[h], peaks_[h]};
      } else {
        rows_[h].finish(a_, checks_, peaks_[h].peak, totals_[h], stores, factors[h]);
      }
    }
    Functor::each_result(a_, [&](auto mix, auto* result, auto... remainder) {
      constexpr StreamConfig::Mix kMix = Config.mixes[mix.value];
      constexpr int kFeatures = Config.features[kMix.panel], kFirst = Config.sums_before(mix.value);
      VJ_UNROLL
      for (int h = 0; h < 2; ++h) {
        const f32 unit =
            kMix.is_scaled ? power_of_2(exponents_[mix.value][h] - kScaledExponent) : 1;
        const auto value = [&](int j, int e) {
          return results[kFirst / 2 + 4 * j + 2 * h + e] * unit * factors[h][mix.value];
        };
        if constexpr (Config.is_split) {
          store_row<kFeatures>(value, h, parts.sums + part_of(h) * parts.kSums + kFirst);
        } else {
          store<kFeatures, kMix.is_transposed>(value, h, result);
          (store<kFeatures, kMix.is_transposed>(
               [&](int j, int e) { return rounded_away(value(j, e), remainder); }, h, remainder),
           ...);
        }
      }
    });
  }

 private:
  static VJ_INLINE f32 power_of_2(int exponent) { return bit_cast<f32>((exponent + 127) << 23); }

  // The greatest of a row so far comes to lie near the top of float16's range.
  VJ_INLINE void scale_weights(int mix, f32 (&weights)[kPairs]) {
    f32 most[2] = {}, scales[2];
    VJ_UNROLL
    for (int i = 0; i < kPairs; ++i) most[i / 2 % 2] = fmaxf(most[i / 2 % 2], fabsf(weights[i]));
    VJ_UNROLL
    for (int h = 0; h < 2; ++h) {
      const int own = warp_reduce<Max, kQuad>(bit_cast<int>(most[h]) >> 23) - 127;
      const int old = exponents_[mix][h];
      exponents_[mix][h] = lesser(greater(old, own), 127);
      scales[h] = power_of_2(kScaledExponent - exponents_[mix][h]);
      shrinks_[mix][h] = scales[h] * power_of_2(old - kScaledExponent);
    }
    VJ_UNROLL
    for (int i = 0; i < kPairs; ++i) weights[i] *= scales[i / 2 % 2];
  }

  VJ_INLINE int columns() const { return static_cast<int>(sizes_.columns); }
  VJ_INLINE int rows_left() const { return static_cast<int>(sizes_.rows) - first_; }
  VJ_INLINE bool exists(int h) const { return row_ + 8 * h < static_cast<int>(sizes_.rows); }
  VJ_INLINE i64 position(int h) const {
    return matrix_ * sizes_.rows + lesser(row_ + 8 * h, static_cast<int>(sizes_.rows) - 1);
  }

  VJ_INLINE void raise_peak(int h, f32 own) {
    const f32 score = warp_reduce<Max, kQuad>(own);
    if (score > peaks_[h].peak) totals_[h].end_ties();
    decay_[h] = weight_exp(peaks_[h].raise(score));
  }

  // To base 2, by one instruction each. A large shift would round too coarsely in that, so it is
  // subtracted first.
  VJ_INLINE void find_exponents(const f32 (&scores)[kPairs], f32 scale,
                                f32 (&exponents)[kPairs]) const {
    f32 factor = scale * kLog2E, offsets[] = {-peaks_[0].shift * kLog2E, -peaks_[1].shift * kLog2E};
    VJ_UNROLL
    for (int i = 0; i < kPairs; ++i) exponents[i] = scores[i];
    const f32 largest = math::maximum(math::fabs(peaks_[0].shift), math::fabs(peaks_[1].shift));
    if (__any_sync(kWholeWarp, largest > kMaxFoldedShift)) {
      VJ_UNROLL
      for (int i = 0; i < kPairs; ++i)
        exponents[i] = exponents[i] * scale - peaks_[i / 2 % 2].shift;
      factor = kLog2E, offsets[0] = offsets[1] = 0;
    }
    VJ_UNROLL
    for (int i = 0; i < kPairs; ++i)
      exponents[i] = math::fma(exponents[i], factor, offsets[i / 2 % 2]);
  }

  template <int Features, class F>
  VJ_INLINE void store_row(F value, int h, f32* row) const {
    f32* const own = row + threadIdx.x % kQuad * 2;
    VJ_UNROLL
    for (int j = 0; j < Features / 8; ++j)
      Packed<f32, 2>::store_if(exists(h), {{value(j, 0), value(j, 1)}}, own + 8 * j);
  }

  template <int Features, bool IsTransposed, class T, class F>
  VJ_INLINE void store(F value, int h, T* result) const {
    const auto lane = static_cast<int>(threadIdx.x % kQuad);
    if constexpr (IsTransposed) {
      T* const own = result + (i64{matrix_} * Features + 2 * lane) * sizes_.rows + row_ + 8 * h;
      VJ_UNROLL
      for (int i = 0; i < Features / 4; ++i) {
        Packed<T, 1>::store_if(exists(h), {{to<T>(value(i / 2, i % 2))}},
                               own + (i / 2 * 8 + i % 2) * sizes_.rows);
      }
    } else if constexpr (sizeof(T) == 4) {
      store_row<Features>(value, h, result + position(h) * Features);
    } else {
      T* const own = result + position(h) * Features + 8 * lane;
      VJ_UNROLL
      for (int j = 0; j < Features / 8; j += kQuad) {
        Words<16> words;
        VJ_UNROLL
        for (int i = 0; i < kQuad; ++i)
          words.word[i] = rounded_pair<T>(value(j + i, 0), value(j + i, 1));
        transpose_in_quad(words);
        store_words_if(exists(h) && j + lane < Features / 8, words, own + 8 * j);
      }
    }
  }

  const Args& a_;
  const StreamSizes& sizes_;
  const u8* fetched_;
  int matrix_, first_, row_;
  typename Functor::Checks checks_;
  typename Functor::Row rows_[2];
  TileScans<Config, Functor> scans_;
  Totals totals_[2];
  RunningPeak peaks_[2];
  f32 decay_[2] = {1, 1};  // of what earlier tiles added, since the peak has risen
  // Of each scaled mix: that of the greatest weight, and what its rise has multiplied the scale by.
  int exponents_[kMaxMixes][2] = {{kLeastExponent, kLeastExponent},
                                  {kLeastExponent, kLeastExponent}};
  f32 shrinks_[kMaxMixes][2] = {};
};
