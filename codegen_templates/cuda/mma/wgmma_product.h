// A matrix product on sm_90a. Blocks stay resident and take strips of tiles in turn, in three
// roles:
//
//   the loader    one thread, which keeps a ring of stages full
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
      own.full().init(1);
      own.empty().init(Config.cluster * TileHandover::kMultipliers * kWarpgroup / kWarp);
    }
    publish_barriers<Config.cluster>();
    // The shuffle shows the compiler that a warp takes one branch.
    const int role = shuffle_from<kWarp>(static_cast<int>(threadIdx.x / kWarpgroup), 0) -
                     kWgmmaEpilogueThreads / kWarpgroup;
    if (role < 0) {
      set_registers<epilogue_registers(Config.columns, sizeof(A))>();
      finish_tiles(args, results);
    } else if (role < TileHandover::kMultipliers) {
      set_registers<multiplier_registers(Config.columns, sizeof(A))>();
      multiply(args, ring, shared_address(memory), results, role);
    } else {
      set_registers<kLoaderRegisters>();
      if (threadIdx.x % kWarpgroup == 0) load(args, ring, shared_address(memory));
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
  static constexpr int kBoxesOfA = kTileRows / kBoxSide, kBoxesOfB = Config.columns / kBoxSide;
  static constexpr int kBoxesOfOne = kBoxesOfB / Config.products;
  // ptxas refuses a wider wgmma, whose sums would not fit the registers that the block starts with.
  static constexpr int kPartColumns = Config.columns < 128 ? Config.columns : 128;
  static constexpr int kParts = Config.columns / kPartColumns;
  using Sums = f32[kParts][kPartColumns / 2];

  // The first row or column of a step's boxes, and how many of those the product has. A box with
  // none is not loaded, since TMA is slow to fill it with zeros.
  struct Corner {
    u32 side, term, matrix;
    int left;

    VJ_INLINE int boxes(int most) const { return lesser((left + kBoxSide - 1) / kBoxSide, most); }
  };

  // Number `box` from the corner on.
  template <bool HasTermsAlong, int Blocks>
  static VJ_INLINE void load_box(const TensorMap& map, Corner corner, int box, u32 boxes,
                                 Barrier full) {
    const u32 side = corner.side + box * kBoxSide;
    if (box * kBoxSide >= corner.left) return;
    map.load_box<Blocks>(boxes + box * kBoxBytes, HasTermsAlong ? corner.term : side,
                         HasTermsAlong ? side : corner.term, corner.matrix, full);
  }

  static VJ_INLINE void load_step(const Args& args, const Strip& strip, u32 top, u32 step,
                                  Stages ring, u32 stages) {
    constexpr int kAxes = Config.patch_axes;
    const Product& product = args.product;
    const u32 term = strip.first_term + step * terms_of_step(sizeof(A));
    const u32 left = strip.across * Config.columns_of_one(),
              boxes = stages + ring.stage * kStageBytes;
    const Corner a{top, term, product.a.batch_stride == 0 ? 0 : strip.matrix,
                   kAxes > 0 && kA ? kTileRows : strip.top + strip.height - static_cast<int>(top)};
    Corner b{left, term, product.b.batch_stride == 0 ? 0 : strip.matrix,
             static_cast<int>(product.sizes.n - left)};
    const Barrier full = ring.full();
    const auto begin = [&] {
      ring.wait_until_empty();
      full.arrive_and_expect((a.boxes(kBoxesOfA) + Config.products * b.boxes(kBoxesOfOne)) *
                             kBoxBytes);
    };
    if constexpr (kAxes > 0 && kA) {
      Patches::Tap<kAxes> tap;
      if constexpr (Product::kHasPhases) {
        const auto own = product.step_of_phase(strip, step);
        tap = own.tap, b.side += own.column, b.term = tap.channel;
      } else {
        tap = product.patches.template tap<kAxes>(step);
      }
      begin();
      args.a_boxes.load_patches(boxes, product.patches.template window<kAxes>(a.matrix, top), tap,
                                full);
    } else {
      begin();
      VJ_UNROLL
      for (int box = 0; box < kBoxesOfA; ++box) {
        if constexpr (kAxes == 0) {
          load_box<kA, 1>(args.a_boxes, a, box, boxes, full);
        } else if (box * kBoxSide < a.left) {
          args.a_boxes.load_patches(
              boxes + box * kBoxBytes, product.patches.template window<kAxes>(a.matrix, term),
              product.patches.template tap<kAxes>(top / kBoxSide + box), full);
        }
      }
    }
    VJ_UNROLL
    for (int box = 0; box < kBoxesOfB; box += Config.cluster) {
      const u32 own = box + blockIdx.x % Config.cluster;
      const u32 which = Config.products > 1 ? own / kBoxesOfOne : 0, before = which * kBoxesOfOne;
      load_box<kB, Config.cluster>(args.b_boxes[which], b, own - before,
                                   boxes + (kBoxesOfA + before) * kBoxBytes, full);
    }
  }

  static VJ_INLINE void load(const Args& args, Stages ring, u32 stages) {
    Order order(args.product.sizes);
    for (u32 number = blockIdx.x; order.reaches(number); number += gridDim.x) {
      const Strip strip = order[number];
      const u32 steps = args.product.steps_of(strip);
#pragma unroll 1
      for (u32 top = strip.top; top < strip.top + strip.height; top += kTileRows) {
#pragma unroll 1
        for (u32 step = 0; step < steps; ++step, ring.advance())
          load_step(args, strip, top, step, ring, stages);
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
      VJ_UNROLL
      for (int box = 0; box < kBoxesOfA + kBoxesOfB; ++box) {
        asm volatile("st.shared.v4.b32 [%0], {0, 0, 0, 0};" ::"r"(boxes + box * kBoxBytes + byte)
                     : "memory");
      }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    NamedBarrier<kBoth>{5}.arrive_and_wait();
  }

  static VJ_INLINE void start_step(Sums& sums, Stages ring, u32 stages, int half, bool adds) {
    const u32 units = in_units(stages) + ring.stage * (kStageBytes / 16);
    begin_wgmmas();
    VJ_UNROLL
    for (int i = 0; i < kBoxSide / 16; ++i) {
      VJ_UNROLL
      for (int part = 0; part < kParts; ++part) {
        const int columns = kBoxesOfA * kBoxBytes + part * kPartColumns * kLineOfBoxBytes;
        wgmma<A, B, kA, kB>(sums[part], box_descriptor<kA>(units + half * (kBoxBytes / 16), 0, i),
                            box_descriptor<kB>(units, columns, i), i > 0 || adds);
      }
    }
    commit_wgmmas();
  }

  // Each step starts before the last has ended.
  static VJ_INLINE void sum_tile(Sums& sums, const Strip& strip, u32 steps, Stages& ring,
                                 u32 stages, int half) {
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
      start_step(sums, ring, stages, half, step > 0);
      await_wgmmas<1>();
      if (step > 0) release(in_use);
      in_use = ring.empty();
    }
    await_wgmmas<0>();
    release(in_use);
    VJ_UNROLL
    for (auto& part : sums) pin(part);
  }

  // One multiplier adds up a step's sums while the other has the tensor cores.
  static VJ_INLINE void sum_fp8_tile(Sums& sums, const Args& args, const Strip& strip, int top,
                                     Stages& ring, u32 stages, int half) {
    static_assert(Config.columns == kFp8Columns);
    const int row = top + threadIdx.x / kWarp % (kTileRows / 16) * 16 + threadIdx.x % kWarp / 4;
    const u32 steps = steps_for<A>(strip.terms);
    // Four threads have the same two rows. Two read their scales, and the others that of the
    // columns.
    const int place = threadIdx.x % 4;
    auto reader = args.product.scales_of(strip, place < 2 ? row + 8 * place : -1);
    VJ_UNROLL
    for (f32& sum : sums[0]) sum = 0;
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step, ring.advance()) {
      Sums of_step;
      ring.wait_until_full();
      start_step(of_step, ring, stages, half, false);
      f32 scales[] = {1, 1};
      if constexpr (Config.has_scales) {
        const f32 of_columns = shuffle_from<4>(reader.scale, 2);
        scales[0] = shuffle_from<4>(reader.scale, 0) * of_columns;
        scales[1] = shuffle_from<4>(reader.scale, 1) * of_columns;
        reader.advance(step + 1 == steps);
      }
      await_wgmmas<0>();
      release(ring.empty());
      pin(of_step[0]);
      VJ_UNROLL
      for (int i = 0; i < kPartColumns / 2; ++i)
        sums[0][i] = math::fma(of_step[0][i], scales[i / 2 % 2], sums[0][i]);
    }
  }

  static VJ_INLINE void multiply(const Args& args, Stages ring, u32 stages, u8* results, int half) {
    Order order(args.product.sizes);
    u8* const own = results + threadIdx.x / kWarp % (kTileRows / 16) * 16 * Tile::kPitch;
    bool has_handed_over = false;
    const auto hand_over = [&](const Sums& sums) {
      if (has_handed_over) TileHandover::read(half).arrive_and_wait();
      VJ_UNROLL
      for (int part = 0; part < kParts; ++part) {
        store_fragments<Result, Tile::kPitch, true>(sums[part],
                                                    own + part * kPartColumns * sizeof(Result));
      }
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
          sum_fp8_tile(sums, args, strip, strip.top + tile * kTileRows, ring, stages, half);
        } else {
          sum_tile(sums, strip, steps, ring, stages, half);
        }
        hand_over(sums);
      }
    }
    if (has_handed_over)
      TileHandover::read(half).arrive_and_wait();  // to leave no barrier half way
  }

  static VJ_INLINE void finish_tiles(const Args& args, const u8* results) {
    Order order(args.product.sizes);
    for (u32 number = blockIdx.x; order.reaches(number); number += gridDim.x) {
      Tile tile(args.epilogue.geometry0, args.product, order[number], results);
      Functor::run(args.epilogue, tile);
    }
  }
};
