// The compiled calls of one recording, by the structure of their inputs. A call is compiled when
// it meets such inputs for the second time, and from the third it makes no graph.
#pragma once

#include <list>

#include "jit/compiled_call.h"

namespace vj {

class CallCache {
  struct Entry {
    std::vector<int64_t> key;
    bool has_tried = false;  // to compile it
    std::shared_ptr<CompiledCall> compiled;
  };

 public:
  // One call, whose graph is made from `sources` alone and in one way. Its last results go to the
  // Vars that now hold the sources numbered in `replaced`.
  class Call {
   public:
    Call() = default;
    Call(CallCache& cache, std::span<const Expr> sources, std::span<const int> replaced);

    // The results with their values, unless the graph has to be made.
    std::optional<std::vector<Expr>> run_compiled();

    // Evaluates the results of that graph, and compiles the call if it is time to.
    void evaluate(std::span<const Expr> results);

   private:
    std::shared_ptr<Entry> entry_;  // if such inputs have been met before
    CallInputs inputs_;
  };

 private:
  std::shared_ptr<Entry> find_or_add(std::vector<int64_t> key);  // null if it is new

  std::list<std::shared_ptr<Entry>> entries_;  // the most recent first
};

}  // namespace vj
