// A matrix product on sm_80 and later, by mma.sync and cp.async. A block takes a strip of one tile,
// and each of its four warps a quarter. The finished tile then takes the place of the stages.
#pragma once

#include "cuda/mma/float32.h"

template <class A, class B, ProductConfig Config, class Functor, class Left, class Right,
          class Second>
struct MmaSyncProduct {
  using Product = ProductArgs<A, B, Config>;
  struct Args {
    Product product;
    Prologues<Left, Right, Second> prologues;
    typename Functor::Args epilogue;
  };
  static constexpr int kThreads = kMmaSyncThreads, kResident = 2;

  static VJ_INLINE void run(const Args& args) {
    typename Product::Order order(args.product.sizes);
    if constexpr (Config.grouping == Grouping::Rows) {  // only the GPU knows how many there are
      for (u32 number = blockIdx.x; order.reaches(number); number += gridDim.x) {
        run_strip(args, order[number]);
        __syncthreads();
      }
    } else {
      run_strip(args, order[blockIdx.x]);
    }
  }

 private:
  using Tile = typename Functor::Tile;
  static constexpr bool kA = Config.a_has_terms_along, kB = Config.b_has_terms_along;
  static constexpr int kFragments = kBoxSide / 16;  // along each side of a box
  static constexpr int kStageBytes = stage_bytes(Config.columns);
  using Float32 = Float32Step<kA, kB>;
  using Sums = If<sizeof(A) == 4, typename Float32::Sums, f32[kFragments][kBoxSide / 2]>;
  static_assert(kTileRows == 2 * kBoxSide && Config.columns == 2 * kBoxSide);

  static VJ_INLINE u32 warp() { return threadIdx.x / kWarp; }

  static VJ_INLINE void run_strip(const Args& args, const Strip& strip) {
    u8* const memory = aligned_shared_memory<kLineOfBoxBytes>();
    Sums sums = {};
    multiply(args, strip, memory, sums);
    __syncthreads();
    using Result = typename Tile::Result;
    u8* own =
        memory + warp() / 2 * kBoxSide * Tile::kPitch + warp() % 2 * kBoxSide * sizeof(Result);
    if constexpr (sizeof(A) == 4) own = memory + Float32::first_row() * Tile::kPitch;
    VJ_UNROLL
    for (const auto& fragments : sums) {
      store_fragments<Result, Tile::kPitch, false>(fragments, own);
      own += 16 * Tile::kPitch;
    }
    __syncthreads();
    Tile tile(args.epilogue.geometry0, args.product, strip, memory);
    Functor::run(args.epilogue, tile);
  }

  // Number `i` of the warp's.
  static VJ_INLINE Vec<u32, 4> load_rows(u32 boxes, int i, int term) {
    return load_fragment<kA, false>(boxes + warp() / 2 * kBoxBytes, 16 * i, term);
  }
  static VJ_INLINE Vec<u32, 4> load_columns(u32 boxes, int i, int term) {
    return load_fragment<kB, true>(boxes + (2 + warp() % 2) * kBoxBytes, 16 * i, term);
  }

  // A warp's share of 16 terms.
  struct Fragments {
    Vec<u32, 4> rows[kFragments], columns[kFragments];

    VJ_INLINE void load(u32 boxes, int term) {
      VJ_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        rows[i] = load_rows(boxes, i, term);
        columns[i] = load_columns(boxes, i, term);
      }
    }

    VJ_INLINE void add_to(Sums& sums) const {
      VJ_UNROLL
      for (int i = 0; i < kFragments; ++i) {
        VJ_UNROLL
        for (int j = 0; j < 2 * kFragments; ++j)
          mma_sync<A, B>(sums[i] + 4 * j, rows[i], columns[j / 2].data + j % 2 * 2);
      }
    }
  };

  // All of a step's terms, for 16 rows and columns at a time. A thread has the `scales` of two of
  // the warp's rows, which are kWarp apart.
  static VJ_INLINE void add_fp8_step(Sums& sums, u32 boxes, Vec<f32, 2> scales, int height) {
    VJ_UNROLL
    for (int i = 0; i < kFragments; ++i) {
      if (warp() / 2 * kBoxSide + 16 * i >= height) break;
      Vec<u32, 4> rows[kFragments];
      f32 scale[] = {1, 1};
      VJ_UNROLL
      for (int t = 0; t < kFragments; ++t) rows[t] = load_rows(boxes, i, t * 16);
      VJ_UNROLL
      for (int h = 0; h < 2 && Config.has_scales; ++h)
        scale[h] = shuffle_from<kWarp>(scales[i / 2], i % 2 * 16 + 8 * h + threadIdx.x % kWarp / 4);
      VJ_UNROLL
      for (int j = 0; j < kFragments; ++j) {
        f32 own[8] = {};
        VJ_UNROLL
        for (int t = 0; t < kFragments; ++t) {
          const Vec<u32, 4> columns = load_columns(boxes, j, t * 16);
          mma_sync<A, B>(own, rows[t], columns.data);
          mma_sync<A, B>(own + 4, rows[t], columns.data + 2);
        }
        VJ_UNROLL
        for (int e = 0; e < 8; ++e)
          sums[i][8 * j + e] = math::fma(own[e], scale[e / 2 % 2], sums[i][8 * j + e]);
      }
    }
  }

  static VJ_INLINE auto copier_of_a(const Args& all, const Strip& strip) {
    const Product& args = all.product;
    if constexpr (Config.patch_axes > 0) {
      return PatchCopier<A, kA, Config.patch_axes, Config.halves>(args.a.first, args.patches,
                                                                  strip);
    } else if constexpr (is_same<Left, Stored>) {
      return BoxCopier<A, kA, Config.has_whole_pieces>(args.a, strip, strip.top, strip.height);
    } else {
      return ComputedCopier<A, kA, Left>(all.prologues.left, strip, strip.top, args.sizes.m);
    }
  }

  static VJ_INLINE auto copier_of_b(const Args& all, const Strip& strip, u32 left, int width) {
    const Product& args = all.product;
    if constexpr (Config.products > 1) {
      const MatrixStack<B> second{args.second_b, args.b.leading, args.b.batch_stride};
      return PairCopier<B, kB, Config.has_whole_pieces>{{args.b, strip, left, width},
                                                        {second, strip, left, width}};
    } else if constexpr (is_same<Right, Stored>) {
      return BoxCopier<B, kB, Config.has_whole_pieces>(args.b, strip, left, width);
    } else {
      return ComputedCopier<B, kB, Right>(all.prologues.right, strip, left, args.sizes.n);
    }
  }

  static VJ_INLINE void multiply(const Args& all, const Strip& strip, const u8* memory,
                                 Sums& sums) {
    const Product& args = all.product;
    const u32 left = strip.across * Config.columns_of_one(), steps = args.steps_of(strip);
    const u32 stages = shared_address(memory);
    const auto width = static_cast<int>(args.sizes.n - left);
    auto a = copier_of_a(all, strip);
    auto b = copier_of_b(all, strip, left, width);
    const auto copy = [&](u32 step, u32 boxes) {
      if (step < steps) {
        if constexpr (Product::kHasPhases) {
          a.copy_step(boxes, [&](int half) { return args.step_of(strip, step, half).tap; });
#pragma unroll 1
          for (int half = 0; half < Config.halves; ++half) {
            const auto [tap, column] = args.step_of(strip, step, half);
            Strip rows = strip;
            rows.first_term = tap.channel;
            rows.terms = static_cast<int>(args.patches.channels) - tap.channel;
            b = {args.b, rows, left + column, width};
            b.template copy_step<Config.halves>(boxes + 2 * kBoxBytes, half);
          }
        } else {
          a.copy_step(boxes);
          b.copy_step(boxes + 2 * kBoxBytes);
        }
      }
      commit_copies();
    };
#pragma unroll 1
    for (int step = 0; step < Config.stages - 1; ++step) copy(step, stages + step * kStageBytes);
    const u32 last = stages + (Config.stages - 1) * kStageBytes;
    u32 current = stages, spare = last;
    const auto advance = [&] {
      await_copies<Config.stages - 2>();
      spare = current;
      current = current == last ? stages : current + kStageBytes;
    };
    await_copies<Config.stages - 2>();
    if constexpr (sizeof(A) == 4) {
#pragma unroll 1
      for (u32 step = 0; step < steps; ++step, advance()) {
        copy(step + Config.stages - 1, spare);
        const u8* const boxes = memory + (current - stages);
        const Float32 work{{boxes}, {boxes + 2 * kBoxBytes}, width};
        Config.tf32 ? work.add_in_tf32(sums) : work.add_exactly(sums);
      }
    } else if constexpr (sizeof(A) == 1) {
      const int row = strip.top + warp() / 2 * kBoxSide + threadIdx.x % kWarp;
      auto upper = args.scales_of(strip, row), lower = args.scales_of(strip, row + kWarp);
      auto columns = args.scales_of(strip, -1);
#pragma unroll 1
      for (u32 step = 0; step < steps; ++step, advance()) {
        copy(step + Config.stages - 1, spare);
        const Vec<f32, 2> scales{{upper.scale * columns.scale, lower.scale * columns.scale}};
        const bool is_last = step + 1 == steps;
        upper.advance(is_last), lower.advance(is_last), columns.advance(is_last);
        add_fp8_step(sums, current, scales, strip.height);
      }
    } else {
      // Each 16 terms are loaded while those before are multiplied, also from one step to the next.
      Fragments fragments[2];
      fragments[0].load(current, 0);
#pragma unroll 1
      for (u32 step = 0; step < steps; ++step) {
        VJ_UNROLL
        for (int i = 0; i < kFragments; ++i) {
          if (i == 0) copy(step + Config.stages - 1, spare);
          if (i == kFragments - 1) advance();
          fragments[(i + 1) % 2].load(current, (i + 1) % kFragments * 16);
          fragments[i % 2].add_to(sums);
        }
      }
    }
  }
};
