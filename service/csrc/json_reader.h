// Reads JSON numbers straight into arrays, with no Python object for each and without the GIL.
// It accepts only the ordinary case. Python reads whatever it declines, and words any error.

#pragma once

#include <charconv>
#include <cstdint>
#include <cstring>
#include <limits>

namespace jitney {

constexpr int kMostDigits = 19;  // that a uint64_t always holds
constexpr double kPowersOfTen[kMostDigits + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                                  1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19};

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

// A float drops the last 29 bits of a double.
inline bool is_near_midpoint(double value) {
  uint64_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return ((bits - (1u << 28) + 4) & ((1u << 29) - 1)) <= 8;
}

class Reader {
 public:
  Reader(const char* start, const char* stop) : at_(start), stop_(stop) {}

  // Lists of exactly these sizes, outermost first; with none, one number. `out` moves on past the values.
  template <typename T>
  bool read_values(const int64_t* sizes, int64_t depth, T*& out) {
    if (depth == 0) return read_number(out);
    if (!skip('[')) return false;
    for (int64_t item = 0; item < sizes[0]; ++item) {
      if (item && !skip(',')) return false;
      if (!(depth > 1 ? read_values(sizes + 1, depth - 1, out) : read_number(out))) return false;
    }
    return skip(']');
  }

  bool skip_exactly(const char* text, int64_t length) {
    if (stop_ - at_ < length || std::memcmp(at_, text, length) != 0) return false;
    at_ += length;
    return true;
  }

  bool copy_bytes(char* out, int64_t length) {
    if (stop_ - at_ < length) return false;
    std::memcpy(out, at_, length);
    at_ += length;
    return true;
  }

  bool is_at_end() const { return at_ == stop_; }

 protected:
  char peek(const char* at) const { return at < stop_ ? *at : '\0'; }

  void skip_spaces() {
    for (char c = peek(at_); c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t'); c = peek(at_)) {
      ++at_;
    }
  }

  bool skip(char expected) {
    skip_spaces();
    return peek(at_) == expected && ++at_;
  }

  // Appends the digits at `at` to `number`, and returns where they end.
  const char* read_digits(const char* at, uint64_t& number) const {
    for (char c; is_digit(c = peek(at)); ++at) number = 10 * number + (c - '0');
    return at;
  }

  template <typename Integer>
  bool read_number(Integer*& out) {
    skip_spaces();
    const bool is_negative = peek(at_) == '-';
    const char* const first = at_ + is_negative;
    uint64_t digits = 0;
    at_ = read_digits(first, digits);
    const bool is_plain = at_ > first && at_ - first <= kMostDigits && (*first != '0' || at_ == first + 1);
    if (!is_plain || digits > static_cast<uint64_t>(std::numeric_limits<Integer>::max())) return false;
    *out++ = is_negative ? -static_cast<Integer>(digits) : static_cast<Integer>(digits);
    return true;
  }

  bool read_number(float*& out) { return read_real(out); }
  bool read_number(double*& out) { return read_real(out); }

  template <typename Real>
  bool read_real(Real*& out) {
    skip_spaces();
    const bool is_negative = peek(at_) == '-';
    const char* const first = at_ + is_negative;
    uint64_t digits = 0;
    const char* const point = read_digits(first, digits);
    if (point == first || (*first == '0' && point > first + 1)) return false;
    const char* end = peek(point) == '.' ? read_digits(point + 1, digits) : point;
    if (end == point + 1) return false;
    const bool has_exponent = (peek(end) | 0x20) == 'e';
    if (*first == '0' && end == point && !has_exponent) {
      *out++ = 0;  // -0 is an integer, and has no sign
      at_ = end;
      return true;
    }

    // Every route rounds to a double and then to a float. One division is within two last bits of that double,
    // so it gives the same float unless it lands that near the midpoint between two.
    const bool is_short = end - first - (*first == '0') <= kMostDigits + 1 && point - first <= kMostDigits;
    double value = is_short ? static_cast<double>(digits) / kPowersOfTen[end > point ? end - point - 1 : 0] : 0;
    if (sizeof(Real) > sizeof(float) || !is_short || has_exponent || is_near_midpoint(value)) {
#ifdef __cpp_lib_to_chars
      const auto exact = std::from_chars(first, stop_, value);
      if (exact.ec != std::errc() || value > std::numeric_limits<Real>::max()) return false;
      end = exact.ptr;
#else
      return false;
#endif
    }
    *out++ = static_cast<Real>(value) * (1 - 2 * is_negative);
    at_ = end;
    return true;
  }

  const char* at_;
  const char* const stop_;
};

}  // namespace jitney
