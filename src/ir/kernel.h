// The kernel IR: scalar values in SSA form, computed at each point of a space of axes.
//
// A Kernel has all that scheduling and emitting need. It names nodes of the graph only to say which
// array, scalar or fault record is bound to an argument. ir/print.h shows one as text.
#pragma once

#include <optional>
#include <span>

#include "graph/op.h"
#include "ir/address.h"
#include "ir/borders.h"

namespace vj {

enum class Opcode : uint8_t {
  Load,          // from `node`'s array at `address`; arbitrary unless its conditions all hold
  Constant,      // `node`'s scalar
  CallResult,    // the element that the call `node` has just computed
  Product,       // the one at `address` of the matrix product `node`, whose epilogue the kernel is
  Position,      // `address` itself, as a number
  ScatterIndex,  // likewise, but -1 unless inputs[0] holds
  Quotient,      // inputs[0] / divisor, which is below `extent`; for a view that is not affine
  Remainder,     // inputs[0] % extent, given that quotient as inputs[1]
  Clamp,         // inputs[0], brought into [0, extent)
  BorderIndex,   // `address`, brought into [0, extent) as `border` says
  Within,        // whether `address` is in [0, extent)
  Select,        // inputs[0] if the conditions from inputs[2] on all hold, or else inputs[1]
  Apply,         // `op`'s formula
  // A step of an unrolled reduction: its first term, or a total and the next term, or a total and
  // the two factors of that term.
  Combine,
  Check,           // inputs[0]; raises `node`'s fault unless `op`'s checker passes both inputs
  Tuple,           // the inputs, as a state of the monoid `op`
  Field,           // number `field` of such a state, or if that is -1, the value it stands for
  Reduce,          // by the monoid `op`, along the row
  Scan,            // likewise, in row-major order
  CrossRowReduce,  // by the monoid `op`, across the rows; it can only be stored
};

inline constexpr DType kIndex = DType::Int64;  // of a value that is only ever part of an address
// In steps. An axis that parts are joined along may have more, since unrolling it removes their
// tests.
inline constexpr int64_t kMaxUnrolledAxis = 16, kMaxJoinedAxis = 32;

// A state of a user's monoid ends with a flag, which is clear in the identity.
inline constexpr DType kStateFlag = DType::UInt32;

// The `field` of a Scan in a stream.
enum ScanSide : uint8_t { kScansRows, kScansColumns, kScansNeither };

struct Value {
  Opcode code;
  DType dtype;  // means nothing for a state
  const Op* op = nullptr;
  int node = -1;
  std::vector<int> inputs = {};  // those of the address come last
  Address address = {};

  int alignment = 0;                      // of a Load's array, in bytes
  int64_t array_bytes = 0;                // and its size
  std::optional<DType> computed_in = {};  // an Apply casts its inputs to this
  int64_t divisor = 0, extent = 0;
  int64_t first = 0;  // the array of a Load with conditions is `extent` elements from this one on
  int field = 0;      // also which of a kernel's two Products it is
  Border border = Border::Wrap;
  bool is_checked =
      false;        // a Clamp whose input raises a fault if it is outside, so any place will do
  int window = -1;  // of the schedule, if that loads it with its neighbours
  AxisSet kept_axes = 0;  // those of the row that a Reduce or Scan does not run along
  bool reverse = false, exclusive = false;  // of a Scan

  // 0 unless it is a state.
  int state_bytes() const { return op != nullptr ? op->state.bytes : 0; }
  int bytes() const { return state_bytes() > 0 ? state_bytes() : size_of(dtype); }
  bool reduces_or_scans() const { return code == Opcode::Reduce || code == Opcode::Scan; }
  bool is_float_division() const {
    return code == Opcode::Apply && op->algebra == Algebra::Divide && computed_in == DType::Float32;
  }
  bool addressed() const {
    return code == Opcode::Load || code == Opcode::Position || code == Opcode::ScatterIndex ||
           code == Opcode::Within || code == Opcode::BorderIndex || code == Opcode::Product;
  }
  // Whether it has the kernel's index type, whatever its dtype.
  bool is_index() const {
    return code == Opcode::Position || code == Opcode::ScatterIndex || code == Opcode::Quotient ||
           code == Opcode::Remainder || code == Opcode::Clamp || code == Opcode::BorderIndex;
  }
  // Of a Load or a Select.
  std::span<const int> conditions() const {
    const std::span<const int> all(inputs);
    return code == Opcode::Select ? all.subspan(2)
                                  : all.first(all.size() - address.indirections.size());
  }
  // It depends on no other value, so it can be issued early.
  bool is_direct_load() const { return code == Opcode::Load && inputs.empty() && window < 0; }
  // It is issued where it is used.
  bool is_gather() const { return code == Opcode::Load && !inputs.empty() && window < 0; }

  auto operator<=>(const Value&) const = default;
};

struct Store {
  int node;
  DType dtype;
  int value;
  bool per_element;  // there is one for each point of the space, and not only for each row
  Address address;
  // A scatter combines the value with the array by `monoid`, at the ScatterIndex `index`.
  const Op* monoid = nullptr;
  int index = -1;
};

// Where a kernel's rows must be held, whatever its schedule.
enum class Residence : uint8_t {
  Any,
  Block,   // on chip in one block: for reductions across rows, or scans in both directions
  Thread,  // in one thread, as a cell: for reductions and scans along some of the row's axes
  Plane,   // in one GPU block: for such reductions in a longer row
};

struct Kernel {
  Residence residence = Residence::Any;
  Axes axes;                  // vectors run along the last
  std::vector<Value> values;  // inputs come before their users
  std::vector<Store> stores;
  std::vector<int> nodes;      // that it computes, in the graph's order
  std::vector<const Op*> ops;  // of those nodes, for its name
  int64_t points_before_unrolling = 0;
  bool joins_rows = false;  // its reductions go on across its rows, as only an epilogue's can

  int count(Opcode code) const;
  bool is_elementwise() const {
    return count(Opcode::Reduce) + count(Opcode::Scan) + count(Opcode::CrossRowReduce) == 0;
  }
  bool is_cross_row(const Store& store) const {
    return values[store.value].code == Opcode::CrossRowReduce;
  }
  // Otherwise it is one of several for its array, as in an unrolled kernel.
  bool is_sole(const Store& store) const {
    return std::ranges::count(stores, store.node, &Store::node) == 1;
  }
  // The addresses of all loads, positions and stores.
  std::vector<Address*> addresses();
};

// What an address is away from the borders of its array.
Address interior_address(const Kernel& kernel, const Address& address);

// When in a kernel a value can be computed.
struct Timing {
  bool per_element = false;  // it varies along the row
  int pass = 0;              // how many reductions must finish first, one after another
  int stage = 0;             // likewise scans, within that pass
};

std::vector<Timing> time_values(const Kernel& kernel);

// By value: the axes of the row that it varies along.
std::vector<AxisSet> varying_axes(const Kernel& kernel);

// How many times the kernel goes through each row.
int count_passes(const Kernel& kernel);

}  // namespace vj
