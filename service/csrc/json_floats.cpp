// Reads JSON numbers straight into FP32, with no Python object for each and without the GIL.
// It accepts only the ordinary case. Python reads whatever it declines, and words any error.

#include <charconv>
#include <cmath>
#include <cstdint>

namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

class Reader {
 public:
  Reader(const char* start, const char* stop, float* out) : at_(start), stop_(stop), out_(out) {}

  // Lists of exactly these sizes, outermost first.
  bool read_list(const int64_t* sizes, int64_t depth) {
    if (!skip('[')) return false;
    for (int64_t item = 0; item < sizes[0]; ++item) {
      if (item && !skip(',')) return false;
      if (!(depth > 1 ? read_list(sizes + 1, depth - 1) : read_number())) return false;
    }
    return skip(']');
  }

  bool is_at_end() const { return at_ == stop_; }

 private:
  char peek(const char* at) const { return at < stop_ ? *at : '\0'; }

  void skip_spaces() {
    for (char c = peek(at_); c == ' ' || c == '\n' || c == '\r' || c == '\t'; c = peek(at_)) ++at_;
  }

  bool skip(char expected) {
    skip_spaces();
    return peek(at_) == expected && ++at_;
  }

  bool read_number() {
#ifdef __cpp_lib_to_chars
    skip_spaces();
    // from_chars would also take inf, nan, 01, 1. and .5, which JSON does not.
    const char* digits = at_ + (peek(at_) == '-');
    const char* after = digits;
    while (is_digit(peek(after))) ++after;
    if (after == digits || (*digits == '0' && after > digits + 1)) return false;
    if (peek(after) == '.' && !is_digit(peek(after + 1))) return false;
    // Through a double, so that a value rounds as it does on every other route.
    double value;
    const auto [end, error] = std::from_chars(at_, stop_, value);
    if (error != std::errc() || std::fabs(value) > 3.4028234e38) return false;
    *out_++ = end == after && value == 0 ? 0.0f : static_cast<float>(value);  // -0 is an integer, and has no sign
    at_ = end;
    return true;
#else
    return false;
#endif
  }

  const char* at_;
  const char* const stop_;
  float* out_;
};

}  // namespace

// `out` has room for the product of `sizes`.
extern "C" bool jitney_read_floats(const char* text, int64_t start, int64_t stop, const int64_t* sizes, int64_t depth,
                                   float* out) {
  Reader reader(text + start, text + stop, out);
  return reader.read_list(sizes, depth) && reader.is_at_end();
}
