// scan, while_loop and cond. Each function is traced once, and must keep the dtype, shape and
// device of each carry.
#pragma once

#include "ops/support.h"

namespace vj {

// `f` gives the carries, and then the rows. The gradient stores the carries of every step, or if it
// `checkpoints` those of about twice their square root.
Exprs scan_loop(std::string_view name, const std::function<Exprs(const Exprs&, const Exprs&)>& f,
                const Exprs& init, const Exprs& xs, int64_t length, bool reverse = false,
                bool checkpoints = false);

// `holds` gives a bool scalar, and is called twice.
Exprs while_loop(const std::function<Expr(const Exprs&)>& holds,
                 const std::function<Exprs(const Exprs&)>& step, const Exprs& init,
                 std::optional<int64_t> max_steps);

// The branches give arrays that are alike.
Exprs cond(const Expr& pred, const std::function<Exprs()>& if_true,
           const std::function<Exprs()>& if_false);

}  // namespace vj
