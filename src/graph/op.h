// An Op is the static description behind a node. The core acts on its Kind alone; ops/ supplies the
// instances, and with them every name, formula and gradient rule.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "base/device.h"
#include "base/launch.h"
#include "graph/attributes.h"

namespace vj {

class Expr;
struct Backward;
struct Mapped;
struct MappedCall;
struct Op;

// Each kind gives a meaning to a node's inputs, and to the attributes named after it below.
// "Position" means an element's index in row-major order, whatever the layout in memory.
enum class Kind : uint8_t {
  Data,         // has had a value from the start, or is a placeholder
  Constant,     // one scalar at every position; a kernel argument, never part of a plan's key
  Iota,         // each element is the position that a View with these attributes would read
  Elementwise,  // `formula` of the broadcast inputs
  View,         // other positions of its input; with no attributes, a reshape
  Composite,    // the value of its last input, with a gradient rule of its own for the others
  Gather,       // input 0, with some coordinates read from the other inputs, broadcast and clamped
  // Input 0, with input 1 combined into it by the monoid `formula` where input 2 holds. The
  // elements are those that a Gather with the remaining inputs would read.
  Scatter,
  // Each input in a slice of the result, which together they cover. The first may be all of it, and
  // the others then replace its elements. They never overlap each other.
  Insert,
  Check,  // input 0; the node's fault is raised with an element that input 1 does not allow
  // The monoid `formula` over some axes, which keep size 1. If it has a `state`, its value().
  Reduce,
  Scan,  // the monoid `formula` along an axis; if it has a `state`, over a tuple of the inputs
  Call,  // launches of the op's own, over inputs in memory; but see Op::fuses
  // Only a gradient rule, for a function with several results: see ops/multi_output.h.
  CustomGradient,
  Result,    // one output of its input, whose op is `multi_output`
  Transfer,  // the input's value, on another device
  // The elements of its inputs, which are vectors, end to end and combined with those of other
  // processes: see runtime/collectives.h.
  Collective,
};

// Without these, the formula takes each input in its own dtype.
struct ElementwiseAttributes {
  DType computed_in;

  VJ_ATTRIBUTES(computed_in)
};

// Element i is the input's at the position offset + sum(i[d] * strides[d]).
struct ViewAttributes {
  int64_t offset;
  Dims strides;

  VJ_ATTRIBUTES(offset, strides)
};

struct Range {
  int64_t start, step, count;

  bool operator==(const Range&) const = default;
  VJ_ATTRIBUTES(start, step, count)
};

using Box = std::vector<Range>;  // a slice of an array: a range for each axis

// For each input, and then for each axis. The steps are positive, and 1 where the count is.
struct InsertAttributes {
  std::vector<Range> ranges;

  VJ_ATTRIBUTES(ranges)
};

inline constexpr int64_t kIndexed = -1;

// Of a Scatter too.
struct GatherAttributes {
  // For each axis of the array: the axis of the gathered elements that runs along it, or kIndexed
  // if the next of the index inputs gives that coordinate.
  Dims axes;
  bool distinct;  // no element is indexed twice

  VJ_ATTRIBUTES(axes, distinct)
};

struct ReduceAttributes {
  Dims axes;  // in rising order

  VJ_ATTRIBUTES(axes)
};

struct ScanAttributes {
  int axis;
  bool reverse, exclusive;

  VJ_ATTRIBUTES(axis, reverse, exclusive)
};

// Of an Algebra::MatrixProduct.
struct ProductAttributes {
  bool tf32 = false;        // float32 operands may be rounded to it
  bool scales_seed = true;  // see SeedRange in ops/ops.h

  VJ_ATTRIBUTES(tf32, scales_seed)
};

struct ResultAttributes {
  int64_t index;

  VJ_ATTRIBUTES(index)
};

// Of a Call that tests its inputs' faults: see Faults::Tests.
struct FaultTestAttributes {
  bool ends_step;

  VJ_ATTRIBUTES(ends_step)
};

// An input of a Call, as it lies in memory.
struct CallOperand {
  Argument argument;  // its address, or its value if it is a scalar constant
  DType dtype;
  Shape shape;
  Dims strides;
  int alignment;  // in bytes, at most 16
};

// What is fused into a call: see codegen/functors.h.
struct CallFunctor {
  std::string definition;       // of the struct `Functor`
  std::vector<Argument> words;  // of its Args
  std::string suffix;           // for the kernel's name
};

struct CallSite {
  const Op& op;
  const Target& target;
  const Attributes& attributes;
  std::vector<CallOperand> inputs;
  CallOperand output;        // row-major
  Argument fault;            // where to report it, if the node has one
  CallFunctor functor = {};  // if the op fuses; then input 0 and the output have no address
  std::map<int64_t, Argument> results = {};  // by number: those of its Results that are in use
};

// What a monoid of tuples works on. codegen/monoid.h writes a user's.
struct MonoidState {
  std::string_view definition;  // of the monoid, unless the templates have it
  int bytes = 0;
};

// Of all the states in one kernel, which must fit its shared memory many times.
inline constexpr int kMaxStateBytes = 128;

// The gradient for each input. It may keep the output's broadcast shape or a wider dtype, which the
// engine undoes. A missing or null entry means zero.
using GradientRule = std::vector<Expr> (*)(const Backward&);

// The node for a whole batch of inputs: see ops/transform/vmap.h.
using VmapRule = std::vector<Mapped> (*)(const MappedCall&);

// What an op does with the faults that its inputs derive from: see backend/faults.h.
enum class Faults : uint8_t {
  Inherits,
  InheritsFirst,  // an Elementwise op whose result carries only those of input 0
  // A Call that looks at them on the device, and carries none. They are deferred for the owner that
  // input 0, a constant, numbers.
  Tests,
};

// What the compiler may know of a formula, whose text it never reads.
enum class Algebra : uint8_t {
  Opaque,
  Identity,    // input 0 itself
  Cast,        // input 0, rounded to the node's dtype
  Divide,      // input 0 over input 1
  Term,        // a product that need not be rounded before it is added to a Sum
  Sum,         // of a Reduce
  Power,       // input 0 to the power of input 1
  Idempotent,  // a Scatter that may be applied twice
  // These are for schedule/stream.
  Add,
  Subtract,
  Gap,  // like Subtract, but 0 for equal infinities
  Tie,  // 1 at 0 and otherwise 0, of an element less the maximum of its row
  Negate,
  Multiply,
  Quotient,  // like Divide, but not always correctly rounded
  Exp,
  Where,
  And,  // these three are on each bit, or on bools
  Or,
  Not,
  KeepsZero,      // it is 0 at 0
  Rectifies,      // it is 0 at 0 and at -inf
  Sigmoid,        // it is 0 at -inf
  Max,            // of a Reduce
  Min,            // likewise
  RunningSum,     // of a Scan
  MatrixProduct,  // a Call: of its two inputs, which are stacks of matrices
  // Calls. The first adds up the rows of input 2 by the keys of input 0. Input 1 is their order,
  // which the second gives and nothing else reads.
  KeyedSum,
  KeyOrder,
  // Composites. The first is a matrix product that other ops compute, from the two that follow.
  WrittenProduct,
  LeftFactor,
  RightFactor,
  // Any power of two, by which a product's operand is divided to fit float16, and its result
  // multiplied.
  RangeScale,
};

// The least `cost` of a formula that may compile to calls, as arithmetic on doubles does.
inline constexpr int kCostOfCalls = 100;

struct Op {
  std::string_view name;
  Kind kind;
  GradientRule gradient = nullptr;
  std::string_view formula =
      {};        // kernel source: an expression of {0}, {1} ..., or a monoid's or checker's name
  int cost = 1;  // about the instructions per element; decides what is recomputed
  Launches (*lower)(const CallSite&) = nullptr;
  bool (*accepts)(const Shape&, const Dims& strides) = is_row_major;  // layouts a Call can read
  bool needs_alignment = false;  // of such a layout's start, and its strides but 1, to 16 bytes
  bool is_product = false;       // a Call of one Gemm
  bool fuses = false;     // a Call that computes input 0, and its elementwise users, as it goes
  bool memoised = false;  // a Composite with no gradient that is computed once: see graph/memo.h
  bool multi_output = false;  // it has no value itself, and its users are all Results
  bool inlines =
      false;  // a Gather or View that reads each element about once, so its input is not stored
  Faults faults = Faults::Inherits;
  MonoidState state = {};
  Algebra algebra = Algebra::Opaque;
  std::string_view range =
      {};  // a formula for the bounds of an integer or bool: see cuda/stream/ranges.h
  // A formula for float32 that is a few ulps less exact, and what it costs: see
  // cuda/stream/quick.h.
  std::string_view quick_formula = {};
  int quick_cost = 0;
  VmapRule vmap = nullptr;  // each Call of ops/ has one; other kinds may
};

}  // namespace vj
