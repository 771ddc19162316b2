# Writes OUTPUT, a C++ file that holds every header under ROOT as a string (src/base/templates.h).
file(GLOB_RECURSE paths RELATIVE "${ROOT}" "${ROOT}/*.h")
set(entries "")
foreach(path IN LISTS paths)
  file(READ "${ROOT}/${path}" text)
  string(APPEND entries "    {\"${path}\", R\"template(${text})template\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"base/templates.h\"

std::span<const vj::TemplateFile> vj::template_files() {
  static const TemplateFile kFiles[] = {
${entries}  };
  return kFiles;
}
")
