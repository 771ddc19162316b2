// A matrix product on sm_90a. Blocks stay resident and take strips of tiles in turn, in three
// roles:
//
//   the loader    one thread, which keeps a ring of stages full. Patches take long to find, so
//                 threads of other warps share those out
//   multipliers   two warpgroups, which each sum 64 rows of the tile and hand them over
//   the epilogue  two more, which finish one tile while the next is multiplied
//
// So the tensor cores wait for no epilogue that is shorter than a tile's sums. The blocks of a
// cluster take tiles with the same columns, and each loads a share of those for all.
#pragma once

// ptxas 13.0 can crash on a call in a kernel that sets its registers.
#ifdef VJ_OUT_OF_LINE
#error "include this header first"
#endif
#define VJ_OUT_OF_LINE VJ_INLINE

#include "cuda/mma/product.h"
#include "cuda/mma/tma.h"
#include "cuda/mma/wgmma.h"

// Of a tile's sums, from the multipliers to the epilogue.
struct TileHandover {
  static constexpr int kMultipliers = 2;

  static VJ_INLINE NamedBarrier<kWgmmaEpilogueThreads + kMultipliers * kWarpgroup> written() {
    return {2};
  }
  static VJ_INLINE NamedBarrier<kWgmmaEpilogueThreads + kWarpgroup> read(int multiplier) {
    return {3 + multiplier};
  }

  static VJ_INLINE void take() { written().arrive_and_wait(); }
  static VJ_INLINE void give_back() { read(0).arrive(), read(1).arrive(); }
};

template <class A, class B, ProductConfig Config, class Functor>
struct WgmmaProduct {
  using Product = ProductArgs<A, B, Config>;
  struct Args {
    TensorMap a_boxes, b_boxes[Config.products];
    Product product;
    typename Functor::Args epilogue;
  };
  static constexpr int kThreads = kWgmmaThreads, kResident = 1;

  static VJ_INLINE void run(const Args& args) {
    u8* const memory = aligned_shared_memory<kBoxAlignment>();
    u8* const results = memory + Config.stages * kStageBytes;
    const Stages ring{shared_address(results + kTileRows * Tile::kPitch)};
    if (threadIdx.x < Config.stages) {
      const Stages own{ring.barriers, threadIdx.x};
      own.full().init(kLoaders);
      own.empty().init(Config.cluster * TileHandover::kMultipliers * kWarpgroup / kWarp);
    }
    publish_barriers<Config.cluster>();
    // The shuffle shows the compiler that a warp takes one branch.
    const int role = shuffle_from<kWarp>(static_cast<int>(threadIdx.x / kWarpgroup), 0) -
                     kWgmmaEpilogueThreads / kWarpgroup;
    if (role < 0) {
      set_registers<epilogue_registers(Config.columns, sizeof(A), kAxes > 0 && !kA)>();
      finish_tiles(args, results);
    } else if (role < TileHandover::kMultipliers) {
      set_registers<multiplier_registers(Config.columns, sizeof(A))>();
      multiply(args, ring, shared_address(memory), results, role);
    } else {
      set_registers<loader_registers(kAxes > 0 && !kA)>();
      const int loader = kLoaders > 1 ? threadIdx.x % kWarpgroup / kWarp : 0;
      if (threadIdx.x % kWarpgroup == loader * kWarp && loader < kLoaders)
        load(args, ring, shared_address(memory), loader);
    }
  }

 private:
  using Tile = typename Functor::Tile;
  using Result = typename Tile::Result;
  using Stages = Ring<Config.stages>;
  using Order = typename Product::Order;
  static constexpr bool kMayBeEmpty =
      Config.grouping != Grouping::None && Config.grouping != Grouping::Parts;
  static constexpr bool kA = Config.a_has_terms_along, kB = Config.b_has_terms_along;
  static constexpr int kStageBytes = stage_bytes(Config.columns);
  static constexpr int kAxes = Config.patch_axes, kHalves = Config.halves;
  static constexpr int kColumnsOfBox = columns_of_box(Config.columns, Config.cluster, kB);
  static constexpr int kBoxesOfA = boxes_for(kTileRows);
  static constexpr int kBoxesOfB = boxes_for(Config.columns, kColumnsOfBox);
  static constexpr int kBoxesOfOne = kBoxesOfB / Config.products;
  static constexpr int kTerms = terms_of_step(sizeof(A));
  static constexpr int kPatchLoaders = kAxes == 0 ? 0 : kA ? kHalves : kBoxesOfA;
  static constexpr int kLoaders = kPatchLoaders + (Product::kHasPhases ? 0 : 1);
  // ptxas refuses a wider wgmma, whose sums would not fit the registers that the block starts with.
  static constexpr int kFirstColumns = Config.columns < 128 ? Config.columns : 128;
  using Sums = f32[Config.columns / 2];

  // The first row or column of a step's boxes, and how many of those the product has. A box with
  // none is not loaded.
  template <int Side>
  struct Corner {
    u32 side, term, matrix;
    int left;

    VJ_INLINE int bytes(int most) const {
      return lesser(boxes_for(left, Side), most) * Side * kLineOfBoxBytes;
    }
  };

  // Number `box` from the corner on.
  template <bool HasTermsAlong, int Blocks, int Side>
  static VJ_INLINE void load_box(const TensorMap& map, Corner<Side> corner, int box, u32 boxes,
                                 Barrier full) {
    const u32 side = corner.side + box * Side;
    if (box * Side >= corner.left) return;
    map.load_box<Blocks>(boxes + box * Side * kLineOfBoxBytes, HasTermsAlong ? corner.term : side,
                         HasTermsAlong ? side : corner.term, corner.matrix, full);
  }

  // This block's share of them.
  static VJ_INLINE void load_columns(const Args& args, Corner<kColumnsOfBox> b, u32 boxes,
                                     Barrier full) {
    VJ_UNROLL
    for (int box = 0; box < kBoxesOfB; box += Config.cluster) {
      const u32 own = box + blockIdx.x % Config.cluster;
      const u32 which = Config.products > 1 ? own / kBoxesOfOne : 0, before = which * kBoxesOfOne;
      if (own >= kBoxesOfB) break;
      load_box<kB, Config.cluster>(args.b_boxes[which], b, own - before,
                                   boxes + (kBoxesOfA + before) * kBoxBytes, full);
    }
  }

  // Each of these loads its part of each of a tile's steps. `a` and `b` are those of the first.
  using Rows = Corner<kBoxSide>;
  using Columns = Corner<kColumnsOfBox>;

  template <class F>
  static VJ_INLINE void load_matrices(const Args& args, Rows a, Columns b, F each_step) {
    const int bytes = (kAxes > 0 ? 0 : a.bytes(kBoxesOfA)) + Config.products * b.bytes(kBoxesOfOne);
    each_step([&](u32 /*step*/, auto begin) {
      const auto [boxes, full] = begin(bytes);
      VJ_UNROLL
      for (int box = 0; kAxes == 0 && box < kBoxesOfA; ++box)
        load_box<kA, 1>(args.a_boxes, a, box, boxes, full);
      load_columns(args, b, boxes, full);
      a.term = b.term += kTerms;
    });
  }

  // A phase's tap also gives the place in the weight.
  template <class F>
  static VJ_INLINE void load_patches(const Args& args, const Strip& strip, Rows a, Columns b,
                                     int half, F each_step) {
    const auto window = args.product.patches.template window<kAxes>(a.matrix, a.side);
    const int bytes = kBoxesOfA * kBoxBytes + (Product::kHasPhases ? b.bytes(kBoxesOfB) : 0);
    each_step([&](u32 step, auto begin) {
      const auto [tap, column] = args.product.step_of(strip, step, half);
      const auto [boxes, full] = begin(bytes / kHalves);
      args.a_boxes.load_patches(boxes + half * kBoxesOfA * kBoxBytes / kHalves, window, tap, full);
      if constexpr (Product::kHasPhases) {
        load_columns(args, {b.side + column, static_cast<u32>(tap.channel), b.matrix, b.left},
                     boxes + half * kBoxBytes / kHalves, full);
      }
    });
  }

  template <class F>
  static VJ_INLINE void load_transposed_patches(const Args& args, Rows a, int box, F each_step) {
    const Patches& patches = args.product.patches;
    const auto tap = [&](int half) {
      return patches.tap<kAxes>(a.side / Product::kInBox + box * kHalves + half, Product::kInBox);
    };
    const Patches::Tap<kAxes> first = tap(0), last = tap(kHalves - 1);
    const bool exists = box * kBoxSide < a.left;
    each_step([&](u32 /*step*/, auto begin) {
      const auto window = patches.window<kAxes>(a.matrix, a.term);
      const auto [boxes, full] = begin(exists ? kBoxBytes : 0);
      VJ_UNROLL
      for (int half = 0; exists && half < kHalves; ++half) {
        args.a_boxes.load_patches(boxes + box * kBoxBytes + half * kBoxBytes / kHalves, window,
                                  half == 0 ? first : last, full);
      }
      a.term += kTerms;
    });
  }

  static VJ_INLINE void load(const Args& args, Stages ring, u32 stages, int loader) {
    struct Stage {
      u32 boxes;
      Barrier full;
    };
    const auto begin = [&](int bytes) {
      ring.wait_until_empty();
      ring.full().arrive_and_expect(bytes);
      return Stage{stages + ring.stage * kStageBytes, ring.full()};
    };
    const Product& product = args.product;
    Order order(product.sizes);
    for (u32 number = blockIdx.x; order.reaches(number); number += gridDim.x) {
      const Strip strip = order[number];
      const u32 steps = product.steps_of(strip), term = strip.first_term;
      const auto each_step = [&](auto load_step) {
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, ring.advance()) load_step(step, begin);
      };
      const u32 left = strip.across * Config.columns_of_one();
      const Columns b{left, term, product.b.batch_stride == 0 ? 0 : strip.matrix,
                      static_cast<int>(product.sizes.n - left)};
#pragma unroll 1
      for (u32 top = strip.top; top < strip.top + strip.height; top += kTileRows) {
        const Rows a{top, term, product.a.batch_stride == 0 ? 0 : strip.matrix,
                     strip.top + strip.height - static_cast<int>(top)};
        if (!Product::kHasPhases && loader == kPatchLoaders) {
          load_matrices(args, a, b, each_step);
        } else if constexpr (kAxes > 0 && kA) {
          load_patches(args, strip, a, b, loader, each_step);
        } else if constexpr (kAxes > 0) {
          load_transposed_patches(args, a, loader, each_step);
        }
      }
    }
    // The block must outlive the other blocks' arrivals at its barriers.
    for (int stage = 0; Config.cluster > 1 && stage < Config.stages; ++stage, ring.advance())
      ring.wait_until_empty();
  }

  // Each warp tells every loader that fills the stage.
  static VJ_INLINE void release(Barrier empty) {
    const u32 lane = threadIdx.x % kWarp;
    if (lane < Config.cluster) Config.cluster > 1 ? empty.arrive_in(lane) : empty.arrive();
  }

  // A box that TMA has loaded may go on into another group's terms, which are then its last lines.
  static VJ_INLINE void clear_lines_from(int first, u32 boxes) {
    constexpr int kBoth = TileHandover::kMultipliers * kWarpgroup;
#pragma unroll 1
    for (u32 byte = first * kLineOfBoxBytes + threadIdx.x % kBoth * 16; byte < kBoxBytes;
         byte += kBoth * 16) {
      constexpr int kLine = kLineOfBoxBytes / kHalves;  // of a
      const u32 in_a =
          byte / kLine % kHalves * kBoxSide * kLine + byte / kLineOfBoxBytes * kLine + byte % kLine;
      VJ_UNROLL
      for (int box = 0; box < kBoxesOfA + kBoxesOfB; ++box) {
        const u32 address = boxes + box * kBoxBytes + (box < kBoxesOfA ? in_a : byte);
        asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"r"(address) : "memory");
      }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    NamedBarrier<kBoth>{5}.arrive_and_wait();
  }

  static VJ_INLINE void start_step(Sums& sums, Stages ring, u32 stages, int multiplier, bool adds) {
    constexpr int kOwnBytes = kBoxBytes / (kA ? Config.halves : 1);  // of a multiplier's rows
    const u32 units = in_units(stages) + ring.stage * (kStageBytes / 16);
    begin_wgmmas();
    VJ_UNROLL
    for (int i = 0; i < kBoxSide / 16; ++i) {
      const u64 rows =
          box_descriptor<kA, Config.halves>(units + multiplier * (kOwnBytes / 16), 0, i);
      const auto columns = [&](int first) {
        return box_descriptor<kB>(units, (kTileRows + first) * kLineOfBoxBytes, i);
      };
      wgmma<A, B, kA, kB, kFirstColumns>(sums, rows, columns(0), i > 0 || adds);
      if constexpr (kFirstColumns < Config.columns) {
        wgmma<A, B, kA, kB, Config.columns - kFirstColumns>(sums + kFirstColumns / 2, rows,
                                                            columns(kFirstColumns), i > 0 || adds);
      }
    }
    commit_wgmmas();
  }

  // Each step starts before the last has ended.
  static VJ_INLINE void sum_tile(Sums& sums, const Strip& strip, u32 steps, Stages& ring,
                                 u32 stages, int multiplier) {
    __builtin_assume(steps > 0);  // or ptxas adds waits of its own
    Barrier in_use{};
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step, ring.advance()) {
      ring.wait_until_full();
      if constexpr (Config.grouping == Grouping::Depth || Config.grouping == Grouping::Parts) {
        static_assert(!kA && !kB);
        if (const int left = strip.terms - step * kBoxSide; left < kBoxSide)
          clear_lines_from(left, stages + ring.stage * kStageBytes);
      }
      start_step(sums, ring, stages, multiplier, step > 0);
      await_wgmmas<1>();
      if (step > 0) release(in_use);
      in_use = ring.empty();
    }
    await_wgmmas<0>();
    release(in_use);
    pin(sums);
  }

  // One multiplier adds up a step's sums while the other has the tensor cores.
  static VJ_INLINE void sum_fp8_tile(Sums& sums, const Args& args, const Strip& strip, int top,
                                     Stages& ring, u32 stages, int multiplier) {
    static_assert(Config.columns == kFp8Columns);
    const int row = top + threadIdx.x / kWarp % (kTileRows / 16) * 16 + threadIdx.x % kWarp / 4;
    const u32 steps = steps_for<A>(strip.terms);
    // Four threads have the same two rows. Two read their scales, and the others that of the
    // columns.
    const int place = threadIdx.x % 4;
    auto reader = args.product.scales_of(strip, place < 2 ? row + 8 * place : -1);
    VJ_UNROLL
    for (f32& sum : sums) sum = 0;
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step, ring.advance()) {
      Sums of_step;
      ring.wait_until_full();
      start_step(of_step, ring, stages, multiplier, false);
      f32 scales[] = {1, 1};
      if constexpr (Config.has_scales) {
        const f32 of_columns = shuffle_from<4>(reader.scale, 2);
        scales[0] = shuffle_from<4>(reader.scale, 0) * of_columns;
        scales[1] = shuffle_from<4>(reader.scale, 1) * of_columns;
        reader.advance(step + 1 == steps);
      }
      await_wgmmas<0>();
      release(ring.empty());
      pin(of_step);
      VJ_UNROLL
      for (int i = 0; i < kFp8Columns / 2; ++i)
        sums[i] = math::fma(of_step[i], scales[i / 2 % 2], sums[i]);
    }
  }

  static VJ_INLINE void multiply(const Args& args, Stages ring, u32 stages, u8* results,
                                 int multiplier) {
    Order order(args.product.sizes);
    u8* const own = results + threadIdx.x / kWarp % (kTileRows / 16) * 16 * Tile::kPitch;
    bool has_handed_over = false;
    const auto hand_over = [&](const Sums& sums) {
      if (has_handed_over) TileHandover::read(multiplier).arrive_and_wait();
      store_fragments<Result, Tile::kPitch, true>(sums, own);
      TileHandover::written().arrive();
      has_handed_over = true;
    };
    for (u32 number = blockIdx.x; order.reaches(number); number += gridDim.x) {
      const Strip strip = order[number];
      const u32 steps = args.product.steps_of(strip);
#pragma unroll 1
      for (u32 tile = 0; tile < order.tiles; ++tile) {
        if (kMayBeEmpty && steps == 0) {
          hand_over({});
          continue;
        }
        Sums sums;
        if constexpr (sizeof(A) == 1) {
          sum_fp8_tile(sums, args, strip, strip.top + tile * kTileRows, ring, stages, multiplier);
        } else {
          sum_tile(sums, strip, steps, ring, stages, multiplier);
        }
        hand_over(sums);
      }
    }
    if (has_handed_over)
      TileHandover::read(multiplier).arrive_and_wait();  // to leave no barrier half way
  }

  static VJ_INLINE void finish_tiles(const Args& args, const u8* results) {
    Order order(args.product.sizes);
    for (u32 number = blockIdx.x; order.reaches(number); number += gridDim.x) {
      Tile tile(args.epilogue.geometry0, args.product, order[number], results);
      Functor::run(args.epilogue, tile);
    }
  }
};
