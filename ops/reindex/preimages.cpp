// Inverts an affine index map, so that reindex_reduce is a gather and a reduction. It then needs no
// atomics or sort, adds in a fixed order, and fuses with its producers: the gradient of a
// convolution's windows is one kernel.
//
// Each index is an equation, which is solved for one coordinate of `y`. The others become axes to
// reduce. A strided window, o = s * i + k, needs to try only every s-th k. A quotient or a
// remainder of an affine index is affine too, with the other of the two as one more coordinate.
#include "ops/reindex/reindex.h"

namespace vj {
namespace {

constexpr double kMaxTriesEach = 8;  // for each element of the two arrays

struct Equation {
  int64_t pivot = -1;    // the coordinate that it gives; with none, it is a condition
  int64_t residue = -1;  // one with a step of 1 or -1, which it gives modulo the pivot's step
};

struct Elimination {
  std::vector<Equation> equations;
  Shape tries;  // by coordinate: the values that must be tried
};

Elimination eliminate(const Shape& y, const Terms& indices) {
  Elimination found{{}, y};
  std::vector<bool> known(y.size());
  for (const Term& index : indices) {
    const Dims& steps = index.map.strides;
    Dims unknown;
    for (int64_t d = 0; d < std::ssize(y); ++d) {
      if (steps[d] != 0 && !known[d]) unknown.push_back(d);
    }
    Equation best;
    double most_saved = 0;
    const auto consider = [&](Equation equation, double saved) {
      if (saved > most_saved) std::tie(best, most_saved) = std::pair(equation, saved);
    };
    for (const int64_t pivot : unknown) {
      known[pivot] = true;
      consider({pivot}, y[pivot]);
      for (const int64_t other : unknown) {
        if (other == pivot || std::abs(steps[other]) != 1) continue;
        consider({pivot, other}, static_cast<double>(y[pivot] * y[other]) /
                                     ceil_div(y[other], std::abs(steps[pivot])));
      }
    }
    if (best.pivot >= 0) found.tries[best.pivot] = 1;
    if (best.residue >= 0)
      found.tries[best.residue] = ceil_div(y[best.residue], std::abs(steps[best.pivot]));
    found.equations.push_back(best);
  }
  return found;
}

// Solves one equation, whose left side is `index` and whose right side is `rest`. Before,
// `coordinates` has the try for each that is unknown. Returns where it has a solution, or null.
Expr solve_for(const IndexSpace& space, const Equation& equation, const Term& index, Term rest,
               Terms& coordinates) {
  using enum IndexOp;
  const auto [pivot, residue] = equation;
  const Dims& steps = index.map.strides;
  rest = space.apply(Subtract, rest, index.map.offset);
  for (int64_t d = 0; d < std::ssize(steps); ++d) {
    if (steps[d] != 0 && d != pivot && d != residue)
      rest = space.apply(Subtract, rest, space.apply(Multiply, coordinates[d], steps[d]));
  }
  if (pivot < 0) return space.truth(space.apply(Equal, rest, 0));

  const int64_t sign = residue < 0 ? 1 : steps[residue], stride = std::abs(steps[pivot]);
  rest = space.apply(Multiply, rest, sign);
  const int64_t lift =
      ceil_div(std::clamp<int64_t>(rest.low, INT64_MIN / 4, 0) * -1, stride);  // since / truncates
  rest = space.apply(Add, rest, lift * stride);
  Term quotient = space.apply(Subtract, space.apply(Divide, rest, stride), lift);
  const Term remainder = space.apply(Remainder, rest, stride);
  if (residue >= 0) {
    Term& tried = coordinates[residue];
    quotient = space.apply(Subtract, quotient, tried);
    tried = space.apply(Add, remainder, space.apply(Multiply, tried, stride));
  }
  coordinates[pivot] = space.apply(Multiply, quotient, steps[pivot] < 0 ? -sign : sign);
  return residue >= 0 || stride == 1 ? Expr{} : space.truth(space.apply(Equal, remainder, 0));
}

// A strided window, o = s * i + k + offset, is affine in the two digits of o = s * q + r: k is
// r - offset + s * j and i is q - j, for a few j from `first` on.
struct Phases {
  int64_t stride = 1, first = 0, tries = 0;
};

Phases phases_of(const Equation& equation, const Term& index, const Shape& sizes) {
  const auto [pivot, residue] = equation;
  const Dims& steps = index.map.strides;
  if (residue < 0 || index.digit || steps[pivot] < 2 || steps[residue] != 1 ||
      std::ssize(steps) - std::ranges::count(steps, 0) != 2)
    return {};
  const int64_t stride = steps[pivot];
  const int64_t first = floor_div(index.map.offset, stride);
  return {stride, first, floor_div(sizes[residue] - 1 + index.map.offset, stride) - first + 1};
}

// Gives each digit its own coordinate: o = a / c becomes c * o = a - r, and o = a % c becomes
// o = a - c * q. Returns the sizes of all coordinates.
Shape add_digits(Shape sizes, Terms& indices) {
  for (Term& index : indices) {
    if (!index.digit) continue;
    const auto [op, radix, most] = *index.digit;
    for (Term& other : indices) other.map.strides.push_back(0);
    index.map.strides.back() = op == IndexOp::Divide ? -1 : -radix;
    sizes.push_back(op == IndexOp::Divide ? radix : most / radix + 1);
  }
  return sizes;
}

}  // namespace

Expr preimages(const Expr& y, Terms indices, const Shape& shape, const Expr& fill) {
  if (std::ranges::any_of(indices, [](const Term& index) { return index.array && !index.digit; }))
    return {};
  const Shape sizes = add_digits(y->shape, indices);
  Elimination plan = eliminate(sizes, indices);
  std::vector<Phases> phases;
  Shape whole, rounded;  // with two axes for each that has phases, and with those joined
  for (size_t d = 0; d < indices.size(); ++d) {
    Phases& own = phases.emplace_back(phases_of(plan.equations[d], indices[d], sizes));
    if (own.stride > shape[d]) own = {};
    rounded.push_back(whole.emplace_back(ceil_div(shape[d], own.stride)) * own.stride);
    if (own.stride == 1) continue;
    whole.push_back(own.stride);
    plan.tries[plan.equations[d].residue] = own.tries;
  }
  const size_t first_try = whole.size();
  for (const int64_t tries : plan.tries) {
    if (tries > 1) whole.push_back(tries);
  }
  const double work = static_cast<double>(element_count(shape)) * element_count(plan.tries);
  if (work > std::min<double>(kMaxTriesEach * (y->size() + element_count(shape)), kMaxElements) ||
      whole.size() > kMaxRank)
    return {};

  const IndexSpace space(whole, y->device);
  Terms coordinates;
  size_t axis = first_try;
  for (const int64_t tries : plan.tries)
    coordinates.push_back(tries > 1 ? space.coordinate(axis++) : space.number(0));
  Expr solved;
  axis = 0;
  for (size_t d = 0; d < indices.size(); ++d) {
    Term side = space.coordinate(axis++);
    if (const auto [stride, first, tries] = phases[d]; stride > 1) {
      using enum IndexOp;
      const auto [pivot, residue] = plan.equations[d];
      const Term j = space.apply(Add, coordinates[residue], first);
      const Term r = space.apply(Subtract, space.coordinate(axis++), indices[d].map.offset);
      coordinates[pivot] = space.apply(Subtract, side, j);
      coordinates[residue] = space.apply(Add, r, space.apply(Multiply, j, stride));
      continue;
    }
    if (const auto& digit = indices[d].digit; digit && digit->op == IndexOp::Divide) {
      side = space.apply(IndexOp::Multiply, side, digit->radix);
    } else if (digit) {
      solved = both(solved, space.inside({side}, {digit->radix}));
    }
    solved = both(solved, solve_for(space, plan.equations[d], indices[d], side, coordinates));
  }
  const auto digits = coordinates.begin() + std::ssize(y->shape);
  solved = both(solved, space.inside({digits, coordinates.end()},
                                     Shape(sizes.begin() + y->rank(), sizes.end())));
  coordinates.resize(y->rank());
  const Expr found = space.read_or(y, coordinates, fill, true);
  rounded.append(whole.begin() + first_try, whole.end());
  const Expr tried = broadcast_to(solved ? where(solved, found, fill) : found, whole);
  return reshape(tried, rounded);
}

}  // namespace vj
