// A streaming kernel on sm_80 and later, for float32 too. Read cuda/stream/stream.h first. A block
// takes one task, and each of its warps 16 or 32 of the rows. All of them copy the panels of later
// tiles, by cp.async. A block of one warp suits a few queries, whose time is that of their keys.
#pragma once

#include "cuda/stream/fragments.h"
#include "cuda/stream/warp_products.h"

// Its matrices lie along two axes. The strides are in bytes.
struct PanelArray {
  const u8* first;
  Divisor inner;
  i64 outer_stride, inner_stride, position_stride;
};

// T is the dtype of its 16-bit panels.
template <class T, StreamConfig Config, class Functor>
struct WarpStream {
  struct Args {
    PanelArray panels[Config.panels];
    StreamSizes sizes;
    Summary summary;
    SplitParts<Config, Functor> parts;
    typename Functor::Args functor;
  };
  static constexpr int kThreads = Config.warps * kWarp, kResident = 1;

  static VJ_INLINE void run(const Args& args) {
    u8* const memory = aligned_shared_memory<kLineOfBoxBytes>();
    u8* const fetched = memory + kRowBytes + Config.stages * kStageBytes;
    auto* const staged = reinterpret_cast<Column*>(fetched + Config.rows / 16 * kFetchedBytes);
    Task task(blockIdx.x, args.sizes, args.summary);
    Loader loader{args, task, shared_address(memory), staged};
    copy_panels<0, Config.row_panels>(args, task.matrix, task.top, args.sizes.rows, loader.memory);
#pragma unroll 1
    for (int i = 1; i < Config.stages; ++i) loader.start(), loader.finish();

    const int top = shuffle_from<kWarp>(static_cast<int>(threadIdx.x / kWarp), 0) * 16 * kCount;
    Fragments<kCount> own(args, task.matrix, task.top + top, fetched + top / 16 * kFetchedBytes);
    VJ_UNROLL
    for (const Rows& rows : own.rows) rows.clear_empty_tiles(task);
    const bool has_rows = task.top + top < args.sizes.rows;
    const auto advance = [&] {
      if (!task.next_tile()) return false;
      VJ_UNROLL
      for (int i = 0; has_rows && i < kCount; ++i) own.rows[i].fetch(task.left);
      return true;
    };
    bool has_tile = advance();
#pragma unroll 1
    for (int stage = 0; has_tile; stage = after(stage)) {
      await_copies<Config.stages - 2>();
      loader.start();
      Weights weights;
      if (has_rows)
        find_weights(weights, own, task, memory, top, stage * kStageBytes,
                     staged + stage * Config.columns);
      has_tile = advance();
      if (has_rows) add_mixes(weights, own, memory, stage * kStageBytes);
      loader.finish();
    }
    await_copies<0>();  // the rows' panels may be on their way, if there was no tile
    VJ_UNROLL
    for (int i = 0; i < kCount; ++i) own.rows[i].finish(own.results[i], args.parts, task.split);
  }

 private:
  using Column = typename Functor::Column;
  using Rows = FragmentRows<Config, Functor>;
  using Task = StreamTask<Config>;
  static constexpr int kCount = Config.rows / Config.warps / 16;
  using Products = WarpProducts<kCount, Config.columns, Config.tf32>;
  static constexpr int kRowBytes = Config.bytes_of(0, Config.row_panels);
  static constexpr int kStageBytes = Config.bytes_of(Config.row_panels, Config.panels);
  static constexpr int kFetchedBytes = Config.bytes_fetched();
  using Weights = typename Rows::Weights[kCount];

  template <int Count>
  struct Fragments {
    Rows rows[Count];
    typename Rows::Results results[Count] = {};

    VJ_INLINE Fragments(const Args& args, int matrix, int top,
                        const u8* fetched) requires(Count == 1)
        : rows{{args.functor, args.sizes, matrix, top, fetched}} {}
    VJ_INLINE Fragments(const Args& args, int matrix, int top,
                        const u8* fetched) requires(Count == 2)
        : rows{{args.functor, args.sizes, matrix, top, fetched},
               {args.functor, args.sizes, matrix, top + 16, fetched + kFetchedBytes}} {}
  };

  static VJ_INLINE int after(int stage) { return stage + 1 < Config.stages ? stage + 1 : 0; }

  // Those from `First` up to `End`, from a position on. Eight threads take a line of a box. Zeros
  // stand for what is past the last position, and make the features a multiple of 32 bytes.
  template <int First, int End>
  static VJ_INLINE void copy_panels(const Args& args, int matrix, int position, i64 positions,
                                    u32 memory) {
    constexpr int kLinesAtOnce = kThreads / 8;
    const auto line = static_cast<int>(threadIdx.x / 8), piece = static_cast<int>(threadIdx.x % 8);
    const int lines_left = static_cast<int>(positions) - position - line;
    each_number<End - First>([&](auto p) {
      constexpr int kPanel = First + p.value, kLines = Config.lines_of(kPanel);
      constexpr int kBefore = Config.bytes_of(0, kPanel);
      constexpr int kPieces = Config.features[kPanel] * Config.element_bytes[kPanel] / 16;
      const PanelArray& panel = args.panels[kPanel];
      int outer = matrix;
      const int inner = pop_coordinate(outer, panel.inner);
      const u8* from = panel.first + outer * panel.outer_stride + inner * panel.inner_stride +
                       (position + line) * panel.position_stride + 16 * piece;
      VJ_UNROLL
      for (int i = 0; i < kLines; i += kLinesAtOnce, from += kLinesAtOnce * panel.position_stride) {
        const u32 to =
            memory + kBefore + swizzled(line + i % 8, piece) + i / 8 * 8 * kLineOfBoxBytes;
        VJ_UNROLL
        for (int first = 0; first < kPieces; first += 8) {
          if (first + piece < kPieces + kPieces % 2 && (kLines >= kLinesAtOnce || line < kLines)) {
            copy_piece(to + first / 8 * kLines * kLineOfBoxBytes, from + 16 * first,
                       i < lines_left && (kPieces % 2 == 0 || first + piece < kPieces));
          }
        }
      }
    });
  }

  // It goes through the tiles ahead of the products. What a tile's Columns load has until finish()
  // to arrive.
  struct Loader {
    static constexpr int kEach = (Config.columns + kThreads - 1) / kThreads;
    const Args& args;
    Task task;
    u32 memory;
    Column* staged;
    int stage = 0;
    Column columns[kEach] = {};

    static VJ_INLINE int place(int i) {
      return (i * kThreads + static_cast<int>(threadIdx.x)) % Config.columns;
    }

    VJ_INLINE void start() {
      if (task.next_tile()) {
        copy_panels<Config.row_panels, Config.panels>(
            args, task.matrix, task.left, args.sizes.columns, memory + stage * kStageBytes);
        VJ_UNROLL
        for (int i = 0; Config.stages_columns && threadIdx.x < Config.columns && i < kEach; ++i) {
          columns[i] = Functor::column(
              args.functor, task.matrix * args.sizes.rows,
              lesser(task.left + place(i), static_cast<int>(args.sizes.columns) - 1));
        }
      }
      commit_copies();
    }

    VJ_INLINE void finish() {
      VJ_UNROLL
      for (int i = 0; Config.stages_columns && threadIdx.x < Config.columns && i < kEach; ++i)
        staged[stage * Config.columns + place(i)] = columns[i];
      stage = after(stage);
    }
  };

  template <int Panel>
  static VJ_INLINE auto tile_of(const u8* memory) {
    constexpr int kBefore = Config.bytes_of(0, Panel);
    return PanelTile<If<Config.element_bytes[Panel] == 2, T, f32>, Config.lines_of(Panel),
                     Config.features[Panel]>{memory + kBefore};
  }

  // Its stage is `further` bytes after the first.
  static VJ_INLINE void find_weights(Weights& weights, Fragments<kCount>& own, const Task& task,
                                     const u8* memory, int top, int further, const Column* staged) {
    typename Rows::Sums sums[kCount] = {};
    each_number<Config.source_count>([&](auto s) {
      constexpr StreamConfig::Source kSource = Config.sources[s.value];
      Products::source(tile_of<kSource.rows>(memory), top,
                       tile_of<kSource.columns>(memory + further),
                       [&](int i) -> f32* { return sums[i][s.value]; });
    });
    const auto add = [&](auto full) {
      VJ_UNROLL
      for (int i = 0; i < kCount; ++i)
        own.rows[i].template add<full.value != 0>(sums[i], staged, task.left, weights[i]);
    };
    task.is_full&& own.rows[0].can_take_full_tiles() ? add(Number<1>{}) : add(Number<0>{});
  }

  static VJ_INLINE void add_mixes(const Weights& weights, Fragments<kCount>& own, const u8* memory,
                                  int further) {
    VJ_UNROLL
    for (int i = 0; i < kCount; ++i) own.rows[i].rescale(own.results[i]);
    each_number<Config.mix_count>([&](auto mix) {
      constexpr int kFirst = Config.sums_before(mix.value) / 2;
      Products::mix([&](int i) -> const f32* { return weights[i][mix.value]; },
                    tile_of<Config.mixes[mix.value].panel>(memory + further),
                    [&](int i) -> f32* { return own.results[i] + kFirst; });
    });
  }
};
