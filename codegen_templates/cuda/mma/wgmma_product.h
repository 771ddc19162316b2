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

template <class T, ProductConfig Config, class Functor>
struct WgmmaProduct {
  struct Args {
    TensorMap a_boxes, b_boxes;
    MatrixStack<T> a, b;
    ProductSizes sizes;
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
      set_registers<epilogue_registers(Config.columns)>();
      finish_tiles(args, results);
    } else if (role < TileHandover::kMultipliers) {
      set_registers<multiplier_registers(Config.columns)>();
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
  using Order = StripOrder<Config.columns>;
  static constexpr int kStageBytes = stage_bytes(Config.columns);
  static constexpr int kBoxesOfA = kTileRows / kBoxSide, kBoxesOfB = Config.columns / kBoxSide;
  // ptxas refuses a wider wgmma, whose sums would not fit the registers that the block starts with.
  static constexpr int kPartColumns = Config.columns < 128 ? Config.columns : 128;
  static constexpr int kParts = Config.columns / kPartColumns;

  struct Corner {
    u32 side, term, matrix;
  };

  // Number `box` from the corner on.
  template <bool HasTermsAlong, int Blocks>
  static VJ_INLINE void load_box(const TensorMap& map, Corner corner, u32 box, u32 boxes,
                                 Barrier full) {
    const u32 side = corner.side + box * kBoxSide;
    map.load_box<Blocks>(boxes + box * kBoxBytes, HasTermsAlong ? corner.term : side,
                         HasTermsAlong ? side : corner.term, corner.matrix, full);
  }

  static VJ_INLINE void load_step(const Args& args, Stages ring, u32 stages, Corner a, Corner b) {
    const u32 boxes = stages + ring.stage * kStageBytes;
    ring.wait_until_empty();
    ring.full().arrive_and_expect(kStageBytes);
    VJ_UNROLL
    for (int box = 0; box < kBoxesOfA; ++box)
      load_box<Config.a_has_terms_along, 1>(args.a_boxes, a, box, boxes, ring.full());
    VJ_UNROLL
    for (int box = 0; box < kBoxesOfB; box += Config.cluster) {
      load_box<Config.b_has_terms_along, Config.cluster>(
          args.b_boxes, b, box + blockIdx.x % Config.cluster, boxes + kBoxesOfA * kBoxBytes,
          ring.full());
    }
  }

  static VJ_INLINE void load(const Args& args, Stages ring, u32 stages) {
    const Order order(args.sizes);
    for (u32 strip = blockIdx.x; strip < order.count; strip += gridDim.x) {
      const auto [matrix, down, across] = order[strip];
      const u32 of_a = args.a.batch_stride == 0 ? 0 : matrix;
      const u32 of_b = args.b.batch_stride == 0 ? 0 : matrix;
#pragma unroll 1
      for (u32 tile = down * order.tiles; tile < (down + 1) * order.tiles; ++tile) {
#pragma unroll 1
        for (u32 step = 0; step < order.steps; ++step, ring.advance()) {
          load_step(args, ring, stages, {tile * kTileRows, step * kBoxSide, of_a},
                    {across * Config.columns, step * kBoxSide, of_b});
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

  static VJ_INLINE void multiply(const Args& args, Stages ring, u32 stages, u8* results, int half) {
    constexpr bool kA = Config.a_has_terms_along, kB = Config.b_has_terms_along;
    const Order order(args.sizes);
    __builtin_assume(order.steps > 0);  // or ptxas adds waits of its own
    u8* const own = results + threadIdx.x / kWarp % (kTileRows / 16) * 16 * Tile::kPitch;
    const u32 tiles = (order.count - blockIdx.x + gridDim.x - 1) / gridDim.x * order.tiles;
    for (u32 tile = 0; tile < tiles; ++tile) {
      f32 sums[kParts][kPartColumns / 2];
      Barrier in_use{};
#pragma unroll 1
      for (u32 step = 0; step < order.steps; ++step, ring.advance()) {
        const u32 units = in_units(stages) + ring.stage * (kStageBytes / 16);
        ring.wait_until_full();
        begin_wgmmas();
        VJ_UNROLL
        for (int i = 0; i < kBoxSide / 16; ++i) {
          VJ_UNROLL
          for (int part = 0; part < kParts; ++part) {
            const int columns = kBoxesOfA * kBoxBytes + part * kPartColumns * kLineOfBoxBytes;
            wgmma<T, kA, kB>(sums[part], box_descriptor<kA>(units + half * (kBoxBytes / 16), 0, i),
                             box_descriptor<kB>(units, columns, i), i > 0 || step > 0);
          }
        }
        commit_wgmmas();
        await_wgmmas<1>();
        if (step > 0) release(in_use);
        in_use = ring.empty();
      }
      await_wgmmas<0>();
      release(in_use);
      if (tile > 0) TileHandover::read(half).arrive_and_wait();
      VJ_UNROLL
      for (int part = 0; part < kParts; ++part) {
        pin(sums[part]);
        store_fragments<Result, Tile::kPitch, true>(sums[part],
                                                    own + part * kPartColumns * sizeof(Result));
      }
      TileHandover::written().arrive();
    }
    TileHandover::read(half).arrive_and_wait();  // which leaves no barrier half way
  }

  static VJ_INLINE void finish_tiles(const Args& args, const u8* results) {
    const Order order(args.sizes);
    for (u32 strip = blockIdx.x; strip < order.count; strip += gridDim.x) {
      Tile tile(args.epilogue.geometry0, args.sizes, order[strip], results);
      Functor::run(args.epilogue, tile);
    }
  }
};
