#include "ops/reindex/index_program.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"

namespace vj {
namespace {

struct Infix {
  std::string_view text;
  int precedence;
  IndexOp op;
};

// Each comes before those that it starts with.
constexpr Infix kInfixes[] = {
    {"||", 1, IndexOp::Or},        {"&&", 2, IndexOp::And},        {"==", 6, IndexOp::Equal},
    {"!=", 6, IndexOp::Differ},    {"<=", 7, IndexOp::AtMost},     {">=", 7, IndexOp::AtLeast},
    {"<<", 8, IndexOp::ShiftLeft}, {">>", 8, IndexOp::ShiftRight}, {"|", 3, IndexOp::BitOr},
    {"^", 4, IndexOp::BitXor},     {"&", 5, IndexOp::BitAnd},      {"<", 7, IndexOp::Less},
    {">", 7, IndexOp::Greater},    {"+", 9, IndexOp::Add},         {"-", 9, IndexOp::Subtract},
    {"*", 10, IndexOp::Multiply},  {"/", 10, IndexOp::Divide},     {"%", 10, IndexOp::Remainder}};

constexpr size_t kShownAround = 40;  // characters on each side of a mistake

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_in_word(char c) { return is_digit(c) || c == '_' || ((c | 32) >= 'a' && (c | 32) <= 'z'); }

std::optional<int64_t> whole_number(std::string_view digits, int base = 10) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  return error == std::errc{} && end == digits.end() ? std::optional(value) : std::nullopt;
}

class IndexParser {
 public:
  IndexParser(std::string_view title, std::string_view text, const IndexScope& scope)
      : title_(title), text_(text), scope_(scope) {}

  IndexProgram run() && {
    if (text_.size() > kMaxIndexText) {
      fail(ErrorKind::Value, "{} has {} characters; the limit is {}", title_, text_.size(),
           kMaxIndexText);
    }
    conditional(0);
    if (skip_spaces() < text_.size()) refuse(at_, "expected an operator or the end");
    return std::move(program_);
  }

 private:
  [[noreturn]] void refuse(size_t place, const std::string& why) const {
    const size_t first = place - std::min(place, kShownAround);
    std::string shown(text_.substr(first, place - first + kShownAround));
    std::ranges::replace_if(
        shown, [](char c) { return c < ' ' || c > '~'; }, ' ');
    fail(ErrorKind::Value, "{}, column {}: {}\n  {}\n  {}^", title_, place + 1, why, shown,
         std::string(place - first, ' '));
  }

  size_t skip_spaces() {
    return at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size());
  }
  bool sees(std::string_view token) { return text_.substr(skip_spaces()).starts_with(token); }

  bool takes(std::string_view token) {
    const bool found = sees(token);
    if (found) at_ += token.size();
    return found;
  }

  void expect(std::string_view token) {
    if (!takes(token)) refuse(at_, strf("expected '{}'", token));
  }

  std::string_view word() {
    const size_t start = at_;
    while (at_ < text_.size() && is_in_word(text_[at_])) ++at_;
    return text_.substr(start, at_ - start);
  }

  void emit(IndexOp op, int64_t value = 0) { program_.push_back({op, value}); }

  void conditional(int depth) {
    infixes(1, depth);
    if (!takes("?")) return;
    conditional(depth + 1);
    expect(":");
    conditional(depth + 1);
    emit(IndexOp::Choose);
  }

  // Those that bind at least as tightly as `least`.
  void infixes(int least, int depth) {
    operand(depth);
    while (true) {
      if (sees("//")) refuse(at_, "write / to divide; it rounds towards zero, as in C");
      const Infix* infix =
          std::ranges::find_if(kInfixes, [&](const Infix& x) { return sees(x.text); });
      if (infix == std::end(kInfixes) || infix->precedence < least) return;
      at_ += infix->text.size();
      infixes(infix->precedence + 1, depth);
      emit(infix->op);
    }
  }

  void operand(int depth) {
    const size_t start = skip_spaces();
    if (depth > kMaxIndexNesting) refuse(start, strf("nests more than {} deep", kMaxIndexNesting));
    if (takes("+")) return operand(depth + 1);
    if (takes("-")) return prefixed(0, IndexOp::Subtract, depth);
    if (takes("~")) return prefixed(-1, IndexOp::Subtract, depth);
    if (takes("!")) return prefixed(0, IndexOp::Equal, depth);
    if (takes("(")) {
      conditional(depth + 1);
      return expect(")");
    }
    if (takes("@")) return extra(start, depth);
    if (!takes("std::")) takes("::");
    const std::string_view found = word();
    if (found.empty()) refuse(start, "expected a number, a name or '('");
    is_digit(found.front()) ? number(start, found) : name(start, found, depth);
  }

  void prefixed(int64_t left, IndexOp op, int depth) {
    emit(IndexOp::Number, left);
    operand(depth + 1);
    emit(op);
  }

  void number(size_t start, std::string_view digits) {
    const bool hexadecimal = digits.starts_with("0x") || digits.starts_with("0X");
    const auto value = hexadecimal ? whole_number(digits.substr(2), 16)
                                   : whole_number(digits, digits[0] == '0' ? 8 : 10);
    if (!value || sees(".")) refuse(start, "expected an integer below 2**63");
    emit(IndexOp::Number, *value);
  }

  void arguments(size_t start, std::string_view whose, size_t wanted, int depth) {
    expect("(");
    size_t count = 0;
    for (bool more = !sees(")"); more; more = takes(","), ++count) conditional(depth + 1);
    expect(")");
    if (count != wanted)
      refuse(start, strf("{} takes {} argument(s), got {}", whose, wanted, count));
  }

  // The number after `stem`, which must be below `count`.
  std::optional<int64_t> numbered(size_t start, std::string_view found, std::string_view stem,
                                  size_t count) const {
    const auto number =
        found.starts_with(stem) ? whole_number(found.substr(stem.size())) : std::nullopt;
    if (!number || std::cmp_less(*number, count)) return number;
    refuse(start, strf("there is no {}{}; {}", stem, *number,
                       count == 0 ? "nor any like it" : strf("the last is {}{}", stem, count - 1)));
  }

  void extra(size_t start, int depth) {
    const std::string found = strf("@{}", word());
    const auto number = numbered(start, found, "@e", scope_.extra_ranks.size());
    if (!number) refuse(start, "expected one of the extras, as in @e0(i0)");
    arguments(start, strf("@e{}", *number), scope_.extra_ranks[*number], depth);
    emit(IndexOp::Extra, *number);
  }

  void name(size_t start, std::string_view found, int depth) {
    using enum IndexOp;
    if (found == "min" || found == "max" || found == "abs") {
      arguments(start, found, found == "abs" ? 1 : 2, depth);
      return emit(found == "abs" ? Abs : found == "min" ? Min : Max);
    }
    if (found == "int") return arguments(start, found, 1, depth);
    if (found == "true" || found == "false") return emit(Number, found == "true" ? 1 : 0);
    if (found == "XDIM" || found == "YDIM")
      return emit(Number, found == "XDIM" ? scope_.x_rank : scope_.y_rank);
    constexpr std::pair<std::string_view, IndexOp> kStems[] = {{"i", Coordinate},
                                                               {"xshape", XShape},
                                                               {"yshape", YShape},
                                                               {"xstride", XStride},
                                                               {"ystride", YStride}};
    for (const auto& [stem, op] : kStems) {
      const size_t rank = stem[0] == 'x' ? scope_.x_rank : scope_.y_rank;
      if (const auto axis = numbered(start, found, stem, rank)) return emit(op, *axis);
    }
    refuse(start,
           "unknown name; there are iN, xshapeN, yshapeN, xstrideN, ystrideN, @eN(...), min, max "
           "and abs");
  }

  std::string_view title_, text_;
  const IndexScope& scope_;
  size_t at_ = 0;
  IndexProgram program_;
};

}  // namespace

IndexProgram parse_index(std::string_view title, std::string_view text, const IndexScope& scope) {
  return IndexParser(title, text, scope).run();
}

}  // namespace vj
