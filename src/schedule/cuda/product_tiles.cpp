#include "schedule/cuda/product_tiles.h"

#include <set>

#include "schedule/cuda/product_cost.h"
#include "schedule/cuda/prologues.h"

namespace vj {
namespace {

constexpr int kMaxStages = 6;
constexpr int64_t kMaxTraversalStride = 8;
constexpr double kCopierRegisters = 44;  // that the loop of mma.sync leaves to a prologue's loads
constexpr double kComputedRegisters = 0.75;  // for each element, however few bytes it is made from

constexpr int kMaxSkinnyRows = 32;       // of a tile
constexpr double kSkinnyLoads = 40;      // registers of each thread that b is on its way to
constexpr int kSkinnyOwnRegisters = 32;  // for addresses and what a prologue computes
constexpr int kMaxSkinnyRegisters = 200, kMaxPieces = 4;
constexpr int kRowTotalsBytes = 2048;  // at most, in which a hoisted prologue's warps join totals
constexpr size_t kProloguesTried = 2;

bool is_aligned(const Gemm::Operand& operand) {
  return (operand.alignment | 2 * operand.leading | 2 * operand.batch_stride) % kVectorBytes == 0;
}

// A tensor map's strides must rise.
bool has_nested_strides(const Gemm::Operand& operand, int64_t rows, int64_t columns) {
  return operand.batch_stride == 0 ||
         operand.batch_stride >= operand.leading * (operand.transposed ? columns : rows);
}

// A tensor map has 16 bits for the corners of all axes, and likewise a load for a tap's offsets.
bool fits_a_tensor_map(const Gemm::Patches& patches) {
  const int64_t half = int64_t{1} << (16 / patches.axes.size() - 1);
  return std::ranges::all_of(patches.axes, [&](const Convolution::Axis& axis) {
    const auto [lower, upper, stride] = traversal_of(axis);
    return std::min(lower, upper) >= -half && std::max(lower, upper) < half &&
           stride <= kMaxTraversalStride && axis.span() <= 2 * half;
  });
}

bool has_tensor_maps(const Gemm& gemm) {
  return (gemm.patches ? fits_a_tensor_map(*gemm.patches)
                       : has_nested_strides(gemm.a, gemm.m, gemm.k)) &&
         has_nested_strides(gemm.b, gemm.k, gemm.n);
}

// That a block may have, in bytes.
// Of the buffer in which warps join a column's totals.
int totals_bytes(const Kernel& kernel, int threads, int columns) {
  return kernel.is_elementwise()
             ? 0
             : (threads / kWarp + 1) * static_cast<int>(ceil_pow2(columns)) * kTotalBytes;
}

Gemm transpose_of(Gemm gemm) {
  std::swap(gemm.m, gemm.n);
  std::swap(gemm.a, gemm.b);
  gemm.a.transposed = !gemm.a.transposed, gemm.b.transposed = !gemm.b.transposed;
  return gemm;
}

void set_prologue(ProductSchedule& product, int operand, const Prologue& prologue, int elements) {
  product.prologues[operand] = taking(prologue, elements);
  Gemm::Operand& layout = operand == 0 ? product.gemm.a : product.gemm.b;
  layout = {.transposed = prologue.has_terms_along == (operand > 0)};
}

const Prologue* first_that(const std::vector<Prologue>& prologues, auto suits) {
  const auto found = std::ranges::find_if(prologues, suits);
  return found == prologues.end() ? nullptr : &*found;
}

// Whether each piece is one aligned load, whose address is all that has to be worked out.
bool only_moves(const Prologue& prologue) {
  const Kernel& kernel = prologue.kernel;
  int result = kernel.stores.front().value, floats = 1;
  for (; kernel.values[result].op != nullptr &&
         kernel.values[result].op->algebra == Algebra::Identity;
       ++floats)
    result = kernel.values[result].inputs.front();
  const Access access = prologue.schedule.values[result].access;
  return prologue.schedule.vector_width == kLeastPiece && prologue.unrolled() == 1 &&
         (access == Access::Vector || access == Access::Gathered) &&
         kernel.values[result].conditions().empty() &&
         std::ranges::count_if(kernel.values, [](const Value& v) { return is_float(v.dtype); }) ==
             floats;
}

// False if the loop of mma.sync cannot compute it with so many `registers`.
bool compute_in_copier(ProductSchedule& product, int operand, const ProductOperand& given,
                       double registers) {
  const Prologue* found = first_that(given.computed, [&](const Prologue& p) {
    return !p.is_hoisted() && p.elements() <= kLeastPiece && p.registers * kLeastPiece <= registers;
  });
  if (found == nullptr) return false;
  Prologue prologue = *found;
  prologue.only_moves = only_moves(prologue);
  if (prologue.only_moves) prologue.registers -= 0.5, --prologue.trips;
  const double each = std::max(prologue.registers, prologue.only_moves ? 0 : kComputedRegisters);
  const auto most = static_cast<int64_t>(registers / each);
  set_prologue(product, operand, prologue,
               static_cast<int>(std::min<int64_t>(floor_pow2(most), kBoxSide)));
  return true;
}

void add_mma_sync(std::vector<ProductSchedule>& found, ProductSchedule product,
                  const ProductSite& site, const Target& target) {
  product.loop = MainLoop::MmaSync, product.columns = kMmaSyncColumns;
  product.stages = kMmaSyncStages;
  product.shared_bytes = kMmaSyncStages * stage_bytes(kMmaSyncColumns) + kLineOfBoxBytes;
  if (product.shared_bytes + totals_bytes(site.epilogue, kMmaSyncThreads, kMmaSyncColumns) >
      shared_memory_of(target))
    return;
  const int choices = site.operands.empty() ? 1 : product.products > 1 ? 2 : 4;
  for (int computed = 0; computed < choices; ++computed) {  // a bit for each operand
    ProductSchedule own = product;
    const auto is_served = [&](int i) {
      if ((computed >> i & 1) != 0)
        return compute_in_copier(own, i, site.operands[own.is_transposed ? 1 - i : i],
                                 kCopierRegisters / (computed == 3 ? 2 : 1));
      return !own.gemm.is_plain() || is_aligned(i == 0 ? own.gemm.a : own.gemm.b);
    };
    if (is_served(0) && is_served(1)) found.push_back(std::move(own));
  }
}

// Tiles of each number of boxes share out the columns as evenly as they can.
std::set<int, std::greater<>> wgmma_widths(const Gemm& gemm, int products) {
  if (gemm.dtype_of_b) return {kFp8Columns};
  if (products > 1) return {4 * kBoxSide, 2 * kBoxSide};
  std::set<int, std::greater<>> widths;
  for (int most = kBoxSide; most <= 4 * kBoxSide; most += kBoxSide)
    widths.insert(even_width(gemm, most));
  return widths;
}

void add_wgmma(std::vector<ProductSchedule>& found, ProductSchedule product, const Kernel& epilogue,
               const Target& target) {
  const Gemm& gemm = product.gemm;
  if (!has_wgmma_for(gemm, target) || may_make_calls(epilogue) || !has_tensor_maps(gemm) ||
      (gemm.is_plain() && !(is_aligned(gemm.a) && is_aligned(gemm.b))))
    return;
  // A cluster's tiles must have the same columns of the same matrix.
  const bool has_pairs =
      gemm.grouping != Grouping::Rows && gemm.phases() == 1 && tiles_down(gemm) % 2 == 0;
  for (const int columns : wgmma_widths(gemm, product.products)) {
    const int others = kBoxAlignment + kTileRows * result_pitch(columns, size_of(gemm.result)) +
                       2 * kMaxStages * kBarrierBytes;
    const int room =
        shared_memory_of(target) - totals_bytes(epilogue, kWgmmaEpilogueThreads, columns) - others;
    product.columns = columns, product.stages = std::min(room / stage_bytes(columns), kMaxStages);
    product.shared_bytes = others + product.stages * stage_bytes(columns);
    for (const int cluster : {1, 2}) {
      if (product.stages < 3 || (cluster > 1 && !has_pairs) || boxes_for(columns) < cluster)
        continue;
      product.cluster = cluster;
      found.push_back(product);
    }
  }
}

const std::vector<Prologue>& best_ways(const ProductOperand& operand) {
  return operand.computed.empty() ? operand.loaded : operand.computed;
}

// With `b` as the right prologue, and the first of `lefts` that suits it. False if there is none.
bool arrange_skinny(ProductSchedule& product, const Prologue& b, const std::vector<Prologue>& lefts,
                    const ProductSite& site, const Target& target) {
  product.piece = std::max(b.elements(), kLeastPiece);
  const Prologue* a = first_that(
      lefts, [&](const Prologue& p) { return p.has_terms_along && p.elements() <= product.piece; });
  const Prologue* second =
      first_that(best_ways(site.operands[product.products]), [&](const Prologue& p) {
        return p.has_terms_along == b.has_terms_along && p.elements() == b.elements();
      });
  if (a == nullptr || second == nullptr) return false;
  product.shared_bytes =
      kVectorBytes +
      skinny_shared_bytes(product.rows, product.columns, product.products,
                          size_of(product.gemm.result)) +
      (a->is_hoisted() ? static_cast<int>(2 * product.gemm.m * product.gemm.k) : 0);
  if (product.shared_bytes + kRowTotalsBytes > shared_memory_of(target)) return false;
  const int of_b = product.columns_of_one() / 8 * product.piece;
  const auto most = static_cast<int64_t>(kSkinnyLoads / (b.registers * of_b));
  for (auto pieces = static_cast<int>(floor_pow2(std::clamp<int64_t>(most, 1, kMaxPieces)));
       pieces > 0; pieces /= 2) {
    product.pieces = pieces;
    set_prologue(product, 0, *a, pieces * product.rows / 8 * product.piece);
    set_prologue(product, 1, b, pieces * of_b);
    if (product.products > 1) set_prologue(product, 2, *second, pieces * of_b);
    if (resident_skinny_blocks(skinny_registers(product)) > 1) break;
  }
  return skinny_registers(product) <= kMaxSkinnyRegisters;
}

void add_skinny(std::vector<ProductSchedule>& found, ProductSchedule product,
                const ProductSite& site, const Target& target) {
  product.loop = MainLoop::Skinny;
  product.rows =
      static_cast<int>(ceil_pow2(std::clamp<int64_t>(product.gemm.m, 8, kMaxSkinnyRows)));
  size_t tried = 0;
  const std::vector<Prologue>& rights = best_ways(site.operands[1]);
  for (const Prologue& b : rights) {
    if (!b.has_terms_along && b.elements() > kLeastPiece) continue;
    if (tried == kProloguesTried || (tried > 0 && b.instructions > 2 * rights.front().instructions))
      break;
    const size_t before = found.size();
    for (const int columns : b.has_terms_along ? Dims{32, 16} : Dims{8 * kLeastPiece}) {
      product.columns = columns * product.products;
      for (const auto* lefts : {&site.operands[0].loaded, &site.operands[0].computed}) {
        if (arrange_skinny(product, b, *lefts, site, target)) found.push_back(product);
      }
    }
    tried += found.size() > before ? 1 : 0;
  }
}

}  // namespace

int shared_memory_of(const Target& target) {
  return (target.capability == 80                              ? 163
          : target.capability >= 90 && target.capability < 120 ? 227
                                                               : 99)
         << 10;
}

bool may_make_calls(const Kernel& kernel) {
  const auto is_wide = [](DType dtype) { return dtype == DType::Float64 || is_complex(dtype); };
  return std::ranges::any_of(kernel.values, [&](const Value& value) {
    return is_wide(value.dtype) || is_wide(value.computed_in.value_or(value.dtype)) ||
           (value.code == Opcode::Apply && value.op->cost >= kCostOfCalls);
  });
}

bool is_large(const Gemm& gemm) {
  return gemm.m > 1 && gemm.n > 1 && gemm.batch * gemm.m * gemm.n >= kLargeSpace;
}

bool follows_transpose(const Kernel& epilogue) {
  return std::ranges::find(epilogue.values, Opcode::Product, &Value::code)->address.steps.back() !=
         1;
}

int skinny_registers(const ProductSchedule& product) {
  const Prologue &a = *product.prologues[0], &b = *product.prologues[1];
  const int terms = product.piece * product.pieces, columns = product.columns_of_one();
  const double of_b = b.registers * columns / 8 * terms,
               of_a = a.registers * product.rows / 8 * terms;
  // Most of a step's pieces are computed before the first is multiplied.
  const int waiting = b.kernel.values.size() == 1 ? 0 : columns / 8 * terms / 3;
  return static_cast<int>(of_a + of_b) + columns * product.rows / kWarp + waiting +
         kSkinnyOwnRegisters;
}

std::vector<ProductSchedule> tiles_for(const ProductSite& site, const Target& target) {
  const Kernel& epilogue = site.epilogue;
  const bool swaps = follows_transpose(epilogue);
  const ProductSchedule product{.gemm = swaps ? transpose_of(site.gemm) : site.gemm,
                                .is_transposed = swaps,
                                .loop = MainLoop::Wgmma,
                                .stages = 1,
                                .cluster = 1,
                                .products = epilogue.count(Opcode::Product)};
  std::vector<ProductSchedule> found;
  if (!site.gemm.is_plain() || is_large(site.gemm)) {
    add_mma_sync(found, product, site, target);
    add_wgmma(found, product, epilogue, target);
  }
  if (is_skinny(site.gemm) && !site.operands.empty() && epilogue.is_elementwise())
    add_skinny(found, product, site, target);
  return found;
}

}  // namespace vj
