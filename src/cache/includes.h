// The files that a user's kernel includes, as a part of its key.
//
// NVRTC cannot list what it reads, and a preprocessor would take longer than the rest of a lookup.
// So the text is scanned instead. Conditions are ignored, and each name that a directive might use
// is tried in every folder. That may find too many files, which only costs a compile.
#pragma once

#include <string>

#include "base/device.h"

namespace vj {

bool has_includes(std::string_view text);

// Of the files that `text` may include, and those that they may. Needs the host's lock.
std::string digest_of_includes(std::string_view text, const Target& target);

}  // namespace vj
