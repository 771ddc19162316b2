// The files of codegen_templates/, embedded by cmake/embed_templates.cmake.
#pragma once

#include <span>

namespace vj {

struct TemplateFile {
  const char* path;  // as an #include spells it
  const char* text;
};

std::span<const TemplateFile> template_files();

}  // namespace vj
