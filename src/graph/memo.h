// Values that are derived from arrays once, and found again for as long as those arrays live.
//
// Such a value is a Composite whose op is `memoised`: its arguments are its sources, and the op and
// attributes say how it derives from them. Any evaluation that needs it also stores it.
#pragma once

#include "graph/node.h"

namespace vj {

// Null unless such a node was remembered.
Expr recall(const Op& op, std::span<const Expr> sources, const Attributes& attributes);

// Does nothing if another library may write to one of the node's sources.
void remember(Node& node);

// Makes `node` a source that views of all of it can stand for, even once they are evaluated.
void identify(Node& node);

// Whether it needs no kernel to have a value, which nothing can change.
bool is_settled(const Expr& node);

// Whether the value is another library's memory, or would be a view of that.
bool is_shared(const Expr& node);

// A pending node refers to its sources, so the table owns it only once it has a value. These are
// for when it gets that, and for when it is destroyed without.
void hold_memoised(Node& node);
void forget_memoised(const Node& node);

}  // namespace vj
