// Bounds the memory that pending graphs keep alive.
//
// A total that is added to for each batch, or a list with a result for each, would keep every batch
// until it is read. So when arrays pile up (graph/retained.h), each pending Var that is much
// smaller than the retained arrays below it is evaluated. One with history that leads to a Var
// stays pending, and so do the nodes that it shares with the others: for good if that Var is
// marked, and otherwise until it keeps far more.
#pragma once

namespace vj {

void release_retained();

}  // namespace vj
