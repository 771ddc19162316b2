// A streaming kernel on sm_90a. Read cuda/stream/stream.h first. Blocks stay resident. Each takes
// a *task* of kTileRows rows whenever it is free, which changes no result, and goes through the
// tiles that the masks leave. It has three roles:
//
//   the loader   one warp, which fetches tasks, and keeps a ring of stages full of their panels
//   stagers      the next three, which take turns to put a tile's Columns beside those
//   multipliers  two warpgroups, with half of the rows each
//
// The multipliers take turns on the tensor cores, so one's arithmetic hides behind the other's
// products. A mix takes its weights from the registers that they were computed in.
#pragma once

// ptxas 13.0 can crash on a call in a kernel that sets its registers.
#ifdef VJ_OUT_OF_LINE
#error "include this header first"
#endif
#define VJ_OUT_OF_LINE VJ_INLINE

#include "cuda/mma/tma.h"
#include "cuda/mma/wgmma.h"
#include "cuda/stream/fragments.h"

// A panel's matrices lie along two axes. Its tensor map has one of size 1 for each that repeats it.
struct PanelBatch {
  Divisor inner;
  i64 has_inner, has_outer;
};

template <class T, StreamConfig Config, class Functor>
struct WgmmaStream {
  struct Args {
    TensorMap maps[Config.panels];
    PanelBatch batches[Config.panels];
    u32* counter;  // of the tasks that have been started
    StreamSizes sizes;
    Summary summary;
    SplitParts<Config, Functor> parts;
    typename Functor::Args functor;
  };
  static constexpr int kThreads = kStreamThreads, kResident = 1;

  static VJ_INLINE void run(const Args& args) {
    u8* const memory = aligned_shared_memory<kBoxAlignment>();
    u8* const staged = memory + kFetchedStart + kMultiplierWarps * Config.bytes_fetched();
    u8* const control = staged + Config.stages * Config.columns * kColumnBytes;
    const u32 barriers = shared_address(control) + kBarrierBytes;
    const Block block{args,
                      shared_address(memory),
                      reinterpret_cast<Column*>(staged),
                      reinterpret_cast<volatile u32*>(control),
                      {barriers},
                      {barriers + 4 * kBarrierBytes},
                      {barriers + 6 * kBarrierBytes}};
    const auto init = [](auto ring, int stages, int fillers, int takers) {
      ring.stage = threadIdx.x;
      if (threadIdx.x < stages) ring.full().init(fillers), ring.empty().init(takers);
    };
    init(block.tasks, 2, 1, kMultiplierWarps + (Config.stages_columns ? kStagers : 0));
    init(block.rows, 1, 1, kMultiplierWarps);
    init(block.ring, Config.stages, Config.stages_columns ? 1 + kWarp : 1,
         kMultiplierWarps * (Config.stages_columns ? kWarp : 1));
    publish_barriers<1>();
    // The shuffle shows the compiler that a warp takes one branch.
    const int warp = shuffle_from<kWarp>(static_cast<int>(threadIdx.x / kWarp), 0);
    if (warp < kWarpgroup / kWarp) {
      set_registers<kStreamLoaderRegisters, kFirstRegisters>();
      if (warp == 0) load(block);
      if (Config.stages_columns && warp > 0 && warp <= kStagers) stage_columns(block, warp - 1);
    } else {
      set_registers<kStreamRegisters, kFirstRegisters>();
      multiply(block, warp - kWarpgroup / kWarp, memory + kFetchedStart);
    }
  }

 private:
  using Column = typename Functor::Column;
  using Rows = FragmentRows<Config, Functor>;
  using Results = typename Rows::Results;
  using Task = StreamTask<Config>;
  using Stages = Ring<Config.stages>;
  using Turn = NamedBarrier<2 * kWarpgroup>;
  using Fragments = u32[kMaxMixes][Config.columns / 4];

  static constexpr int kFirstRegisters = (kStreamLoaderRegisters + 2 * kStreamRegisters) / 3;
  static constexpr int kMultiplierWarps = 2 * kWarpgroup / kWarp;
  static constexpr int kColumnBytes = Config.stages_columns ? sizeof(Column) : 0;
  // With more than there are stages, one could mistake an earlier lap of the ring for its own.
  static constexpr int kStagers = Config.stages < 3 ? Config.stages : 3;
  static constexpr int kRowBytes = Config.bytes_of(0, Config.row_panels);
  static constexpr int kStageBytes = Config.bytes_of(Config.row_panels, Config.panels);
  static constexpr int kFetchedStart = kRowBytes + Config.stages * kStageBytes;

  // Each role has a copy, with its own place in the rings.
  struct Block {
    const Args& args;
    u32 memory;
    Column* staged;
    volatile u32* numbers;  // of two tasks
    Ring<2> tasks;
    Ring<1> rows;  // their panels
    Stages ring;

    VJ_INLINE u32 task_count() const { return Task::count(args.sizes); }
    VJ_INLINE Task task(u32 number) const { return {number, args.sizes, args.summary}; }

    // Those that the loader hands on.
    template <class F>
    VJ_INLINE void each_task(F body) {
#pragma unroll 1
      for (;; tasks.advance()) {
        tasks.wait_until_full();
        const u32 number = shuffle_from<kWarp>(u32{numbers[tasks.stage]}, 0);
        release(tasks.empty());
        if (number >= task_count()) return;
        body(task(number));
      }
    }
  };

  // Those from `First` up to `End`, from a position on. A stage is `further` bytes after the first.
  template <int First, int End>
  static VJ_INLINE void load_panels(const Block& block, int matrix, u32 position, u32 further,
                                    Barrier full) {
    constexpr int kBytes = Config.bytes_of(First, End);
    full.arrive_and_expect(kBytes);
    each_number<End - First>([&](auto i) {
      constexpr int kPanel = First + i.value, kBefore = Config.bytes_of(0, kPanel);
      constexpr int kBoxes = boxes_for(Config.features[kPanel]), kLines = Config.lines_of(kPanel);
      const PanelBatch& batch = block.args.batches[kPanel];
      int outer = matrix;
      const int inner = pop_coordinate(outer, batch.inner);
      VJ_UNROLL
      for (int box = 0; box < kBoxes; ++box) {
        block.args.maps[kPanel].load_box(
            block.memory + further + kBefore + box * kLines * kLineOfBoxBytes, box * kBoxSide,
            position, batch.has_inner != 0 ? inner : 0, batch.has_outer != 0 ? outer : 0, full);
      }
    });
  }

  // The counter wraps back to zero.
  static VJ_INLINE void load(Block block) {
    const bool leads = threadIdx.x == 0;
#pragma unroll 1
    for (u32 number = blockIdx.x;; block.tasks.advance(), block.rows.advance()) {
      if (leads) {
        block.tasks.wait_until_empty();
        block.numbers[block.tasks.stage] = number;
        block.tasks.full().arrive();
      }
      if (number >= block.task_count()) return;
      Task task = block.task(number);
      __syncwarp();
      bool has_tile = task.next_tile();
      if (leads) {
        block.rows.wait_until_empty();
        load_panels<0, Config.row_panels>(block, task.matrix, task.top, 0, block.rows.full());
      }
#pragma unroll 1
      for (; has_tile; has_tile = task.next_tile(), block.ring.advance()) {
        if (leads) {
          block.ring.wait_until_empty();
          load_panels<Config.row_panels, Config.panels>(
              block, task.matrix, task.left, block.ring.stage * kStageBytes, block.ring.full());
        }
        __syncwarp();
      }
      if (leads) number = gridDim.x + atomicInc(block.args.counter, block.task_count() - 1);
      number = shuffle_from<kWarp>(number, 0);
    }
  }

  static VJ_INLINE void stage_columns(Block block, int turn) {
    const StreamSizes& sizes = block.args.sizes;
    block.each_task([&](Task task) {
#pragma unroll 1
      for (; task.next_tile(); block.ring.advance()) {
        if (turn-- > 0) continue;
        turn = kStagers - 1;
        block.ring.wait_until_empty();
#pragma unroll 2
        for (int i = 0; i < Config.columns / kWarp; ++i) {
          const auto place = static_cast<int>(i * kWarp + threadIdx.x % kWarp);
          block.staged[block.ring.stage * Config.columns + place] =
              Functor::column(block.args.functor, task.matrix * sizes.rows,
                              lesser(task.left + place, static_cast<int>(sizes.columns) - 1));
        }
        block.ring.full().arrive();
      }
    });
  }

  // `rows` and `stage` are how far the multiplier's rows and the stage are from the first.
  static VJ_INLINE void start_sources(typename Rows::Sums& sums, u32 rows, u32 stage) {
    begin_wgmmas();
    each_number<Config.source_count>([&](auto s) {
      constexpr StreamConfig::Source kSource = Config.sources[s.value];
      constexpr int kLeft = Config.bytes_of(0, kSource.rows),
                    kRight = Config.bytes_of(0, kSource.columns);
      constexpr int kFeatures = Config.features[kSource.rows];
      VJ_UNROLL
      for (int term = 0; term < kFeatures; term += 16) {
        const int box = term / kBoxSide * kLineOfBoxBytes, quarter = term % kBoxSide / 16;
        wgmma<T, T, true, true, Config.columns>(
            sums[s.value], box_descriptor<true>(rows, kLeft + box * kTileRows, quarter),
            box_descriptor<true>(stage, kRight + box * Config.columns, quarter), term > 0);
      }
    });
    commit_wgmmas();
  }

  static VJ_INLINE void start_mixes(Results& results, Fragments& weights, u32 stage) {
    pin(results);
    VJ_UNROLL
    for (int mix = 0; mix < Config.mix_count; ++mix) pin(weights[mix]);
    begin_wgmmas();
    each_number<Config.mix_count>([&](auto mix) {
      constexpr int kPanel = Config.mixes[mix.value].panel, kBefore = Config.bytes_of(0, kPanel);
      constexpr int kFeatures = summed_features(Config.features[kPanel]), kPart = 2 * kBoxSide;
      constexpr int kFirst = Config.sums_before(mix.value) / 2;
      VJ_UNROLL
      for (int i = 0; i < Config.columns / 16; ++i) {
        each_number<boxes_for(kFeatures, kPart)>([&](auto part) {
          constexpr int kDone = part.value * kPart;
          wgmma_from_registers<T, (kFeatures - kDone < kPart ? kFeatures - kDone : kPart)>(
              results + kFirst + kDone / 2, weights[mix.value] + 4 * i,
              box_descriptor<false, 1, Config.columns>(
                  stage, kBefore + panel_bytes(Config.columns, kDone, sizeof(T)), i));
        });
      }
    });
    commit_wgmmas();
  }

  static VJ_INLINE void release(Barrier empty) {
    __syncwarp();
    if (threadIdx.x % kWarp == 0) empty.arrive();
  }

  // Each thread answers for its own reads of the Columns, so that compute-sanitizer can follow
  // them.
  static VJ_INLINE void release_stage(Stages stage) {
    Config.stages_columns ? stage.empty().arrive() : release(stage.empty());
  }

  static VJ_INLINE void clear(Results& results) {
    VJ_UNROLL
    for (int i = 0; i < Rows::kResults; ++i)
      asm volatile("mov.b32 %0, 0;" : "=f"(results[i]));  // never a select
  }

  static VJ_INLINE void round(const typename Rows::Weights& weights, Fragments& fragments) {
    VJ_UNROLL
    for (int mix = 0; mix < Config.mix_count; ++mix) {
      VJ_UNROLL
      for (int i = 0; i < Config.columns / 4; ++i)
        fragments[mix][i] = rounded_pair<T>(weights[mix][2 * i], weights[mix][2 * i + 1]);
    }
  }

  static VJ_INLINE Turn turn_of(int half) { return {2 + half}; }

  // There is at least one. A tile's mixes start with the next tile's sources.
  static VJ_INLINE void sum_tiles(Block& block, Task& task, int half, Rows& rows,
                                  Results& results) {
    constexpr bool kMixes = Config.mix_count > 0, kOverlaps = kMixes && Config.overlaps;
    const u32 units = in_units(block.memory);
    const auto units_of = [&](Stages stage) { return units + stage.stage * (kStageBytes / 16); };
    Stages &ring = block.ring, last = ring;
    Fragments fragments = {};
    bool has_next = true;
    rows.fetch(task.left);
#pragma unroll 1
    for (bool is_first = true; has_next; is_first = false) {
      typename Rows::Sums sums;
      if constexpr (kOverlaps || !kMixes) ring.wait_until_full();
      turn_of(half).arrive_and_wait();
      if constexpr (kMixes && !kOverlaps) {
        if (!is_first) {
          start_mixes(results, fragments, units_of(last));
          await_wgmmas<0>();
        }
        ring.wait_until_full();
      }
      start_sources(sums, units + half * (kBoxBytes / 16), units_of(ring));
      // ptxas serialises one that is under a condition, so the first tile's is thrown away.
      if constexpr (kOverlaps) start_mixes(results, fragments, units_of(last));
      turn_of(1 - half).arrive();
      if (kMixes && !kOverlaps && !is_first) release_stage(last);
      const int left = task.left;
      const bool is_full = task.is_full && rows.can_take_full_tiles();
      has_next = task.next_tile();
      await_wgmmas<kOverlaps ? 1 : 0>();
      if (!has_next) release(block.rows.empty());
      VJ_UNROLL
      for (int s = 0; s < Config.source_count; ++s) pin(sums[s]);

      typename Rows::Weights weights;
      const auto add = [&](auto full) {
        rows.template add<full.value != 0>(sums, block.staged + ring.stage * Config.columns, left,
                                           weights);
        if constexpr (!kOverlaps) round(weights, fragments);
      };
      is_full ? add(Number<1>{}) : add(Number<0>{});
      if (has_next) rows.fetch(task.left);
      if constexpr (kOverlaps) {
        await_wgmmas<0>();
        pin(results);
        is_first ? clear(results) : release_stage(last);
        round(weights, fragments);
      }
      if constexpr (!kMixes) release_stage(ring);
      rows.rescale(results);
      last = ring, ring.advance();
    }
    if constexpr (kMixes) {
      start_mixes(results, fragments, units_of(last));
      await_wgmmas<0>();
      pin(results);
      release_stage(last);
    }
  }

  static VJ_INLINE void multiply(Block block, int warp, const u8* fetched) {
    const int half = warp / (kWarpgroup / kWarp);
    if (half == 1) turn_of(0).arrive();
    block.each_task([&](Task task) {
      Rows rows(block.args.functor, block.args.sizes, task.matrix, task.top + 16 * warp,
                fetched + warp * Config.bytes_fetched());
      rows.clear_empty_tiles(task);
      Results results = {};
      const bool has_tiles = task.next_tile();
      block.rows.wait_until_full();
      has_tiles ? sum_tiles(block, task, half, rows, results) : release(block.rows.empty());
      block.rows.advance();
      rows.finish(results, block.args.parts, task.split);
    });
    if (half == 0) turn_of(0).arrive_and_wait();  // to leave no barrier half way
  }
};
