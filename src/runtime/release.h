// Bounds the memory that pending graphs keep alive.
//
// A total that is added to for each batch, or a list with a result for each, would keep every batch
// until it is read. So when arrays pile up (graph/abandoned.h), each pending Var that is much
// smaller than the abandoned arrays below it is evaluated. That frees no history which leads to a
// Var: one that has such history stays pending, and so do the nodes that it shares with the others.
#pragma once

namespace vj {

void release_abandoned();

}  // namespace vj
