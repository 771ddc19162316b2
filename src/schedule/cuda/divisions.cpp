// The ways in which a kernel's threads and blocks could share its work. Only the templates' own
// limits, and those on compile time, leave one out.
#include <set>

#include "schedule/cuda/candidates.h"
#include "schedule/cuda/registers.h"

namespace vj {
namespace {

constexpr int kMaxCluster = 8;
constexpr int kMaxHeldVectors = 40, kMaxClusterVectors = 16, kMaxVectorsInFlight = 8;
constexpr int kMaxThreadValues = 2048;  // unless it has only one vector, or must hold a row
constexpr int kMaxLoadedRegisters = 64;
constexpr double kMostSqueeze = 1.1;  // of registers, that the compiler manages with no spill
constexpr int kMinRowsToBlock = 4;    // or totals across rows would be more traffic than the rows
// That a thread holds while it scans them. It loads nothing meanwhile, so fewer would starve
// memory.
constexpr int kLeastScannedBytes = 64, kMaxScannedBytes = 384, kMaxScannedVectors = 32;

bool fits_shared_memory(const Schedule& s, const Kernel& kernel) {
  std::set<int> sizes;  // down columns, totals of one size share a buffer
  int bytes = 0;
  for (const Value& value : kernel.values) {
    if (value.reduces_or_scans() &&
        (sizes.insert(value.bytes()).second || s.layout != Template::Column))
      bytes += value.bytes();
  }
  const int warps = s.threads / kWarp, group = s.threads_per_row;
  const int columns = group > 1 ? s.threads / group * s.vector_width : 0;
  const int totals =
      s.layout == Template::Column ? (std::min(group, warps) + 1) * columns : 2 * warps;
  const int staged = s.staged_bytes > 0 ? s.threads * (s.staged_bytes + kVectorBytes) : 0;
  return totals * bytes + staged <= kMaxSharedBytes;
}

class Divider {
 public:
  Divider(const Kernel& kernel, Schedule& schedule, const Tally& tally, const Target& target)
      : kernel_(kernel),
        s_(schedule),
        tally_(tally),
        target_(target),
        rows_(row_count(kernel.axes)),
        length_(row_length(kernel.axes)),
        is_large_(is_large(kernel)),
        is_elementwise_(kernel.is_elementwise()),
        holds_rows_(schedule.strategy == Strategy::Persistent),
        has_one_pass_(schedule.passes.size() <= 1) {}

  std::vector<Division> run() && {
    if (s_.layout == Template::Pointwise) divide_points();
    if (s_.layout == Template::Row) divide_rows();
    if (s_.layout == Template::Rows) divide_rows_with_totals_across();
    if (s_.layout == Template::Column)
      tally_.scans > 0 ? divide_scanned_columns() : divide_columns();
    return std::move(divisions_.empty() ? spilling_ : divisions_);
  }

 private:
  // That a thread could take of each chunk.
  std::vector<int> vector_counts() const {
    std::vector<int> counts{1};
    const auto values = std::ssize(kernel_.values) * s_.vector_width;
    for (int count = 2; count <= (is_large_         ? kMaxVectorsInFlight
                                  : is_elementwise_ ? 1
                                                    : 4);
         count *= 2) {
      if (count * values <= kMaxThreadValues &&
          count * std::max(tally_.loaded, s_.vector_width / 2.0) <= kMaxLoadedRegisters)
        counts.push_back(count);
    }
    return counts;
  }

  int resident_blocks(const Division& division) {
    apply(division, s_, kernel_);
    return std::max(blocks_that_fit(s_.threads, registers_needed(kernel_, s_, tally_)), 1);
  }

  void add(Division division) {
    // With no bound at all, the compiler would keep room for two such blocks.
    if (division.threads > 2 * kThreads)
      division.resident_blocks = std::max(division.resident_blocks, 1);
    apply(division, s_, kernel_);
    const bool spills = registers_needed(kernel_, s_, tally_) > kMostSqueeze * most_registers(s_);
    // Other candidates have a looser bound, or need not hold the row.
    const bool has_others =
        division.resident_blocks > 1 ||
        (holds_rows_ && s_.layout != Template::Pointwise && kernel_.residence == Residence::Any);
    if (!fits_shared_memory(s_, kernel_) || (spills && has_others)) return;
    (spills && kernel_.residence == Residence::Block ? spilling_ : divisions_).push_back(division);
  }

  // Blocks share each row's chunks: as many as fit the device at once, or for contiguous rows,
  // whose totals are quick to add up, several times that.
  void add_splits(Division division, int64_t chunks) {
    if (!has_one_pass_ || tally_.scans > 0) return;
    division.strategy = Strategy::Split;
    const int resident = resident_blocks(division);
    const int64_t tiles = s_.row_tiles;
    int64_t before = 1;
    for (const int waves : {1, 8}) {
      const int64_t most =
          std::min(int64_t{waves} * resident * target_.processors / tiles, chunks / 2);
      if (most <= before || tiles > kCounterCount || (waves > 1 && s_.layout == Template::Column))
        continue;
      division.splits = before = ceil_div(chunks, ceil_div(chunks, most));
      division.resident_blocks = is_large_ && s_.layout == Template::Column ? resident : 0;
      add(division);
    }
  }

  void divide_points() {
    for (const int vectors : vector_counts()) {
      for (const int threads : {kThreads, kThreads / 2, kThreads / 4}) {
        // The smallest blocks are for stores that would overfill a larger one's shared memory.
        if (threads == kThreads || (is_large_ && (threads == kThreads / 2 || divisions_.empty())))
          add({Strategy::Persistent, threads, 1, vectors,
               ceil_div(length_, int64_t{threads} * vectors * s_.vector_width)});
      }
    }
  }

  // Those that hold a row in no more vectors than they need. A scan needs a power of two.
  std::vector<int> group_sizes(int most_threads, int most_vectors) const {
    const int64_t vectors = length_ / s_.vector_width;
    std::vector<int> sizes;
    for (int64_t each = 1; each <= most_vectors; ++each) {
      const int64_t least =
          std::max<int64_t>(ceil_div(vectors, each), s_.peeled ? s_.vector_width : 1);
      if (least > most_threads) continue;
      sizes.push_back(static_cast<int>(ceil_pow2(least)));
      if (least > kWarp && is_large_ && tally_.scans == 0)
        sizes.push_back(static_cast<int>(round_up(least, kWarp)));
    }
    sort_unique(sizes);
    return sizes;
  }

  Division holding(int group, int threads) const {
    return {Strategy::Persistent, threads, group,
            static_cast<int>(ceil_div(length_ / s_.vector_width, group))};
  }

  void add_held_rows() {
    const int most = holds_rows_ ? kMaxHeldVectors : vector_counts().back() * 3 / 2;
    for (const int group : group_sizes(kMaxThreads, most)) {
      if (group > kWarp) add(holding(group, group));
      for (const int threads : {kThreads / 2, 2 * kThreads}) {
        if (group <= kWarp && (is_large_ || threads < kThreads)) add(holding(group, threads));
      }
    }
    if (!holds_rows_ || !target_.has_clusters() || kernel_.residence != Residence::Any) return;
    for (const int threads : {kThreads, 2 * kThreads}) {
      for (int blocks = 2; blocks <= kMaxCluster; blocks *= 2) {
        Division division = holding(blocks * threads, threads);
        if (division.vectors < 2 ||
            length_ / s_.vector_width > int64_t{blocks} * threads * kMaxClusterVectors)
          continue;
        // Its blocks wait for each other, so others must keep the multiprocessor busy.
        division.resident_blocks = resident_blocks(division);
        add(division);
        if (++division.resident_blocks * threads <= kMaxThreads) add(division);
      }
    }
  }

  bool can_look_back() const { return tally_.scans > 0 && tally_.totals == 0 && !holds_rows_; }

  // The vectors that a thread could hold while it scans them.
  std::vector<int> scanned_counts() const {
    const auto bytes =
        static_cast<int>(4 * std::max({tally_.loaded, tally_.held, 1.0}));  // of each
    const int least =
        std::min<int>(floor_pow2(kLeastScannedBytes / bytes), is_large_ ? kMaxScannedVectors : 4);
    std::vector<int> counts{least};
    for (int count = 2 * least;
         is_large_ && count <= kMaxScannedVectors && count * bytes <= kMaxScannedBytes &&
         count * std::ssize(kernel_.values) * s_.vector_width <= kMaxThreadValues;
         count *= 2)
      counts.push_back(count);
    return counts;
  }

  // With as many blocks on a multiprocessor as fit.
  void add_bounded(Division division) {
    division.resident_blocks = resident_blocks(division);
    add(division);
  }

  // In chunks of equal size, unless it is a lone row, whose length should not choose the kernel.
  void add_look_backs() {
    const int64_t each = ceil_div(length_ / s_.vector_width, kThreads);
    for (const int most : scanned_counts()) {
      const int64_t chunks = ceil_div(each, most);
      const auto vectors = static_cast<int>(rows_ == 1 ? most : ceil_div(each, chunks));
      if (chunks > 2) add_bounded({Strategy::LookBack, kThreads, kThreads, vectors, chunks});
    }
  }

  void divide_rows() {
    // A lone row's length is its array's size, which should not choose the kernel.
    const bool is_lone = rows_ == 1 && has_one_pass_ && !holds_rows_;
    if (!is_lone && (holds_rows_ || has_one_pass_)) add_held_rows();
    if (holds_rows_) return;
    if (can_look_back()) add_look_backs();
    for (const int vectors :
         is_lone && !is_large_ ? std::vector{vector_counts().back()} : vector_counts()) {
      for (const int group : {kWarp, kThreads / 2, kThreads, 2 * kThreads, kMaxThreads}) {
        const int64_t chunks = ceil_div(length_ / s_.vector_width, int64_t{group} * vectors);
        const bool is_usual = group == kThreads;
        if ((chunks < 2 && !(is_lone && is_usual) &&
             !(is_usual && !has_one_pass_ && vectors == 1)) ||
            (!is_large_ && !is_usual))
          continue;
        const Division division{Strategy::Loop, std::max(group, kThreads / 2), group, vectors};
        if (is_elementwise_) {
          if (group == kThreads || group == kThreads / 2)
            add({Strategy::LookBack, group, group, vectors, chunks});
          continue;
        }
        add(division);
        if (is_usual) add_splits(division, chunks);
      }
    }
  }

  void divide_rows_with_totals_across() {
    for (const int group : group_sizes(kMaxThreads, kMaxHeldVectors)) {
      const int threads = std::max(group, kWarp);
      if (s_.peeled && group < kWarp && !divisions_.empty()) continue;
      Division division = holding(s_.peeled ? threads : group, threads);
      const int resident = resident_blocks(division);
      for (const int blocks : {resident, resident + std::max(resident / 4, 1)}) {
        division.resident_blocks = blocks;
        if (blocks == resident || (is_large_ && blocks <= blocks_that_fit(division.threads, 32)))
          add(division);
      }
    }
  }

  // Of a block's threads, that take different columns.
  int most_across() const {
    return static_cast<int>(std::min<int64_t>(ceil_pow2(rows_ / s_.vector_width), kThreads));
  }

  void divide_columns() {
    const int64_t columns = rows_ / s_.vector_width;
    for (const int threads : {kThreads, 2 * kThreads, kMaxThreads}) {
      if (threads > kThreads && (!is_large_ || is_elementwise_)) break;
      for (int across = most_across(); across >= 1; across /= 2) {
        const int group = threads / across;
        const int64_t whole = ceil_div(length_, group);
        const bool is_narrow =
            across < ceil_pow2(columns) &&
            across * s_.vector_width * tally_.narrowest < (holds_rows_ ? 32 : 64);
        if (is_narrow || (group > 2 * length_ && across < kThreads && across < columns)) break;
        if (whole <= (holds_rows_     ? kMaxHeldVectors
                      : has_one_pass_ ? vector_counts().back()
                                      : 0) &&
            (holds_rows_ || is_large_))
          add({Strategy::Persistent, threads, group, static_cast<int>(whole)});
        for (const int vectors : holds_rows_ ? std::vector<int>() : vector_counts()) {
          const int64_t chunks = ceil_div(whole, vectors);
          if (chunks < 2 && vectors > 1) continue;
          if (is_elementwise_) {
            if (across < std::min<int64_t>(ceil_pow2(columns), 2 * kWarp)) continue;
            if (vectors > 1) add({Strategy::LookBack, threads, group, vectors, chunks});
            // Indices that a thread works out once then serve its whole column.
            if (kernel_.count(Opcode::Clamp) > 0) add({Strategy::Loop, threads, group, vectors});
            continue;
          }
          add({Strategy::Loop, threads, group, vectors});
          add_splits({Strategy::Loop, threads, group, vectors}, chunks);
        }
      }
    }
  }

  void divide_scanned_columns() {
    const int64_t columns = rows_ / s_.vector_width;
    for (const int threads : {kThreads, 2 * kThreads}) {
      if (threads > kThreads && !is_large_) break;
      for (int across = most_across(); across >= 1; across /= 2) {
        const int group = threads / across;
        const bool is_narrow = across * s_.vector_width * tally_.narrowest < 64;
        if ((is_narrow || group > length_) && !divisions_.empty() && across < ceil_pow2(columns))
          break;
        for (const int vectors : scanned_counts()) {
          const int64_t chunks = ceil_div(length_, int64_t{group} * vectors);
          if (chunks > 1 && holds_rows_) continue;
          if (!is_large_ || chunks <= 2 || group == 1) {
            add({holds_rows_ ? Strategy::Persistent : Strategy::Loop, threads, group, vectors});
            continue;
          }
          add_bounded({Strategy::Loop, threads, group, vectors});
          if (can_look_back()) add_bounded({Strategy::LookBack, threads, group, vectors, chunks});
        }
      }
    }
  }

  const Kernel& kernel_;
  Schedule& s_;
  const Tally& tally_;
  const Target& target_;
  int64_t rows_, length_;
  bool is_large_, is_elementwise_, holds_rows_, has_one_pass_;
  std::vector<Division> divisions_, spilling_;  // the second, for want of any other
};

}  // namespace

std::vector<Division> divisions_of(const Kernel& kernel, Schedule schedule, const Tally& tally,
                                   const Target& target) {
  if (schedule.layout == Template::Transpose) return transpose_divisions(kernel, schedule);
  std::vector<Division> divisions = Divider(kernel, schedule, tally, target).run();
  for (Division& division : divisions) {
    if (schedule.layout != Template::Rows) break;
    // Its splits stand for its blocks, each of which takes rows in turn.
    const int64_t tiles =
        ceil_div(row_count(kernel.axes), std::max(kWarp / division.threads_per_row, 1));
    const int64_t blocks = std::min<int64_t>(ceil_div(tiles, kMinRowsToBlock),
                                             int64_t{division.resident_blocks} * target.processors);
    const int64_t step = schedule.peeled ? schedule.vector_width : 1;
    division.splits = std::max<int64_t>(blocks / step, 1) * step;
  }
  return divisions;
}

void apply(const Division& division, Schedule& s, const Kernel& kernel) {
  s.strategy = division.strategy;
  s.threads = division.threads;
  s.threads_per_row = division.threads_per_row;
  s.vectors = division.vectors;
  s.splits = division.splits;
  s.resident_blocks = division.resident_blocks;
  const int64_t groups = std::max(s.threads / s.threads_per_row, 1);  // of a block
  const int64_t rows = row_count(kernel.axes) / (s.layout == Template::Column ? s.vector_width : 1);
  s.row_tiles = s.layout == Template::Rows ? std::exchange(s.splits, 1) : ceil_div(rows, groups);
}

}  // namespace vj
