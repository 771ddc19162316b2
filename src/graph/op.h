// An Op is the static description behind a node. The core acts on its Kind alone; ops/ supplies the
// instances, and with them every name, formula and gradient rule.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "base/device.h"
#include "base/launch.h"
#include "base/shape.h"

namespace vj {

class Expr;
struct Backward;
struct Op;

// Each kind gives a meaning to a node's inputs and params. "Position" means an element's index in
// row-major order, whatever the layout in memory.
enum class Kind : uint8_t {
  Data,         // has had a value from the start
  Constant,     // one scalar at every position; a kernel argument, never part of a plan's key
  Iota,         // each element is the position that a View with these params would read
  Elementwise,  // `formula` of the broadcast inputs, converted to the dtype params[0]
  View,       // reads input position params[0] + sum(i[d] * params[1 + d]); a reshape if no params
  Composite,  // the value of its last input, with a gradient rule of its own for the others
  // Input 0, with params[d] the node's axis that walks its axis d. For each that is kIndexed, the
  // coordinate is the next input, broadcast and clamped.
  Gather,
  // Input 0, with input 1 combined into it by the monoid `formula` where input 2 holds. The
  // elements are those that a Gather with the remaining inputs would read.
  Scatter,
  Check,   // input 0; where input 1 is false, the node's fault is raised with that element
  Reduce,  // the monoid `formula` over the axes in params, which keep size 1
  // The monoid `formula` along axis params[0]; reverse params[1], exclusive params[2]. If the op
  // has a `state`, the inputs are its fields, and the node is field params[3] of the result.
  Scan,
  Call,    // launches of the op's own, over inputs in memory; but see Op::fuses
  Result,  // output params[0] of its input, a Call that has no value but these
  // No value. Its first params[0] inputs are the arguments of a function with several results, and
  // the rest are saved for its gradient rule. Result k is a Composite of it, with params[0] = k.
  Joint,
  Transfer,  // the input's value, on another device
  // The elements of its inputs, which are vectors, end to end and combined with those of other
  // processes: see runtime/exchanges.h.
  Exchange,
};

inline constexpr int64_t kIndexed = -1;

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
  const Dims& params;
  std::vector<CallOperand> inputs;
  CallOperand output;        // row-major
  Argument fault;            // where to report it, if the node has one
  CallFunctor functor = {};  // if the op fuses; then input 0 and the output have no address
  std::map<int64_t, Argument> results = {};  // by number: those of its Results that are in use
};

// What a scan with a user's monoid works on: see codegen/monoid.h.
struct ScanState {
  std::string_view definition;  // of the monoid
  int bytes = 0;
};

// Of all the states in one kernel, which must fit its shared memory many times.
inline constexpr int kMaxStateBytes = 128;

// The gradient for each input. It may keep the output's broadcast shape or a wider dtype, which the
// engine undoes. A missing or null entry means zero.
using GradientRule = std::vector<Expr> (*)(const Backward&);

// What an op does with the faults that its inputs derive from: see backend/faults.h.
enum class Faults : uint8_t {
  Inherits,
  InheritsFirst,  // an Elementwise op whose result carries only those of input 0
  // A Call that looks at them on the device, and carries none. They are deferred for the owner that
  // input 0, a constant, numbers. params[0] says whether this ends a step of that owner.
  Tests,
};

struct Op {
  std::string_view name;
  Kind kind;
  GradientRule gradient = nullptr;
  std::string_view formula =
      {};        // kernel source: an expression of {0}, {1} ..., or a monoid's name
  int cost = 1;  // about the instructions per element; decides what is recomputed
  Launches (*lower)(const CallSite&) = nullptr;
  bool (*accepts)(const Shape&, const Dims& strides) = is_row_major;  // layouts a Call can read
  bool fuses = false;    // a Call that computes input 0, and its elementwise users, as it goes
  bool keeps = false;    // a Composite with no gradient that is computed once: see graph/memo.h
  bool inlines = false;  // a Gather that reads each element about once, so its input is not stored
  Faults faults = Faults::Inherits;
  ScanState state = {};
};

}  // namespace vj
