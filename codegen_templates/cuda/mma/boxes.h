// Boxes in shared memory, as cp.async fills them and a warp reads them: see common/mma/sizes.h.
#pragma once

#include "common/mma/sizes.h"
#include "cuda/mma/mma_sync.h"

// Where in a box a piece of a line lies. The same piece of eight lines is in eight different banks.
VJ_INLINE u32 swizzled(u32 line, u32 piece) {
  return line * kLineOfBoxBytes + (piece ^ line % 8) * 16;
}

// 16 bytes, or zeros unless they exist.
VJ_INLINE void copy_piece(u32 to, const void* from, bool exists) {
  asm volatile(
      "{\n\t.reg .pred p;\n\tsetp.eq.u32 p, %2, 0;\n\t"
      "cp.async.cg.shared.global [%0], [%1], 16, p;\n\t}" ::"r"(to),
      "l"(from), "r"(u32{exists})
      : "memory");
}

VJ_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// The block's, but for the last so many that each thread has committed.
template <int Pending>
VJ_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
  __syncthreads();
}

// 16 terms of 16 rows or columns of a box, as four matrices of 8 x 8. Two fp8 terms count as one.
// mma.sync wants the rows to change first among those, and for columns the terms.
template <bool HasTermsAlong, bool TermsFirst>
VJ_INLINE Vec<u32, 4> load_fragment(u32 box, int first, int term) {
  const u32 lane = threadIdx.x % kWarp, odd = lane / 8 % 2 * 8, late = lane / 16 * 8;
  const u32 side = first + (TermsFirst ? late : odd), deep = term + (TermsFirst ? odd : late);
  Vec<u32, 4> words;
  if constexpr (HasTermsAlong) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(box + swizzled(side + lane % 8, deep / 8))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(box + swizzled(deep + lane % 8, side / 8))
                 : "memory");
  }
  return words;
}

template <bool HasTermsAlong>
struct Float32Boxes {
  static constexpr int kTerms = terms_of_step(sizeof(f32));
  const u8* boxes;

  // Of row or column 8 * eights + ones, with those that follow it along its line.
  template <int Count>
  VJ_INLINE Vec<f32, Count> at(u32 eights, u32 ones, u32 term) const {
    const u32 above = HasTermsAlong ? 8 * eights : 8 * eights / kTerms * kTerms;
    const u32 along = HasTermsAlong ? term : 8 * eights % kTerms + ones;
    const u8* const from = boxes +
                           (swizzled(HasTermsAlong ? ones : term, along / 4) + along % 4 * 4) +
                           above * kLineOfBoxBytes;
    const auto words = *reinterpret_cast<const Words<4 * Count>*>(from);
    return bit_cast<Vec<f32, Count>>(words);
  }

  // Four terms of each of some neighbouring rows or columns.
  template <int Count>
  VJ_INLINE void load(Vec<f32, 4> (&to)[Count], u32 eights, u32 ones, u32 term) const {
    VJ_UNROLL
    for (int i = 0; i < (HasTermsAlong ? Count : 4); ++i) {
      if constexpr (HasTermsAlong) {
        to[i] = at<4>(eights, ones + i, term);
      } else {
        const Vec<f32, Count> line = at<Count>(eights, ones, term + i);
        VJ_UNROLL
        for (int e = 0; e < Count; ++e) to[e][i] = line[e];
      }
    }
  }

  VJ_INLINE u32 tf32_at(u32 eights, u32 ones, u32 term) const {
    return to_tf32(at<1>(eights, ones, term)[0]);
  }
};
