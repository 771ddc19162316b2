// The kernel IR: scalar values over a space of outer axes times tile axes.
#pragma once

#include "base/dtype.h"
#include "ir/address.h"

namespace vj {

struct Value {
  enum class Code : uint8_t {
    Load,      // of `node`'s memory at `address`
    Constant,  // `node`'s scalar
    Given,     // the result of the call `node`, at the point being computed
    Position,  // `address` itself
    Place,     // likewise, of a scatter's element; -1 unless inputs[0] holds
    Digit,     // inputs[0] / divisor % extent, for a view that is not affine
    Clamp,     // inputs[0], brought into [0, extent)
    Apply,     // `node`'s formula
    Join,      // of the unrolled reduction `node`: its first term, or a total and the next
    Check,
    Tuple,   // the inputs, as a state of the scan `node`
    Field,   // number `extent` of such a state
    Reduce,  // over the tile
    Scan,    // along the tile, in row-major order
    Side,    // a reduction over the outer axes, which is only stored
  };
  Code code;
  DType dtype;
  int node = -1;
  std::vector<int> inputs = {};  // among them those of the address
  Address address = {};
  int64_t divisor = 0;
  int64_t extent = 0;
  AxisSet spared = 0;   // the axes of a cell that a reduction or scan leaves out
  int state_bytes = 0;  // if it is a state, which has no dtype

  int bytes() const { return state_bytes > 0 ? state_bytes : size_of(dtype); }
  bool addressed() const {
    return code == Code::Load || code == Code::Position || code == Code::Place;
  }
  // Its address is known before any value is, so that whole packs can be fetched ahead.
  bool is_direct_load() const { return code == Code::Load && address.indirections.empty(); }

  auto operator<=>(const Value&) const = default;
};

struct Store {
  int node;
  int value;
  bool full;  // one element for each point of the space, rather than for each tile
  Address address;
  int place = -1;  // for a scatter, the value that says where
};

// What a kernel asks of its tiling. See schedule/space.h.
enum class Form : uint8_t {
  Free,
  HeldRows,  // its tiles stay rows, each on chip in one block: for side reductions or opposite
             // scans
  Cell,
};

struct Kernel {
  Form form = Form::Free;
  Axes axes;
  std::vector<Value> values;  // inputs come before their users
  std::vector<Store> stores;
  std::vector<int> nodes;  // that it computes, in the graph's order

  int count(Value::Code code) const;
  bool is_side(const Store& store) const { return values[store.value].code == Value::Code::Side; }
  // The addresses of all loads, positions and stores.
  std::vector<Address*> addresses();
};

// When in a kernel a value can be computed.
struct Timing {
  bool full = false;  // it varies along the tile
  int sweep = 0;      // reductions that must finish first, one after another
  int level = 0;      // likewise scans
};

std::vector<Timing> time_values(const Kernel& kernel);

// How many times the kernel walks its tile.
int count_sweeps(const Kernel& kernel);

}  // namespace vj
