// The entry point of a vj.code kernel on the CPU. The body follows VJ_CODE(name), and runs once for
// each `block` of `blocks`.
#pragma once

// As on a GPU, where what these give needs no header.
#include <float.h>
#include <math.h>
#include <stdint.h>

#include "common/code.h"

namespace vj {

// A block gets one stretch of the numbers.
struct Each {
  i64 block, blocks;

  VJ_INLINE Range operator()(i64 count) const {
    const auto start = [&](i64 of) { return count / blocks * of + count % blocks * of / blocks; };
    return {start(block), start(block + 1), 1};
  }
};

}  // namespace vj

#define VJ_CODE(name)                                                                          \
  static void vj_body(const vj_Arguments&, i64, i64, vj::Each);                                \
  extern "C" __attribute__((visibility("default"))) void name(const vj_Arguments* arguments,   \
                                                              i64 first, i64 last) {           \
    for (i64 block = first; block < last; ++block)                                             \
      vj_body(vj_Arguments(*arguments), block, arguments->blocks, {block, arguments->blocks}); \
  }                                                                                            \
  static void vj_body(const vj_Arguments& vj_arguments, i64 block, i64 blocks, vj::Each each)
