// Reads JSON numbers straight into arrays, with no Python object for each and without the GIL.
// It accepts only the ordinary case. Python reads whatever it declines, and words any error.

#include <charconv>
#include <cstdint>
#include <cstring>
#include <limits>

namespace {

constexpr int kMostDigits = 19;  // that a uint64_t always holds
constexpr double kPowersOfTen[kMostDigits + 1] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                                  1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19};

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// A float drops the last 29 bits of a double.
bool is_near_midpoint(double value) {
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

 private:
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

// A part of a template: text that must be there as it is, and then a gap. templates.py writes these.
struct Part {
  enum Kind : int64_t { kNothing, kBytes, kFloat32, kFloat64, kInt32, kInt64 };
  int64_t text_start, text_length;
  int64_t kind;
  int64_t sizes_start, depth;  // of the gap's lists; for bytes, `depth` is their number
  // In bytes: the arrays before its own take `array_start` for each body, its own `step`, and it is `offset` into that.
  int64_t array_start, step, offset;
};

template <typename T>
bool read_gap(Reader& reader, const Part& part, const int64_t* sizes, char* out) {
  T* values = reinterpret_cast<T*>(out);
  return reader.read_values(sizes + part.sizes_start, part.depth, values);
}

bool read_part(Reader& reader, const Part& part, const char* texts, const int64_t* sizes, char* out) {
  if (!reader.skip_exactly(texts + part.text_start, part.text_length)) return false;
  switch (part.kind) {
    case Part::kBytes: return reader.copy_bytes(out, part.depth);
    case Part::kFloat32: return read_gap<float>(reader, part, sizes, out);
    case Part::kFloat64: return read_gap<double>(reader, part, sizes, out);
    case Part::kInt32: return read_gap<int32_t>(reader, part, sizes, out);
    case Part::kInt64: return read_gap<int64_t>(reader, part, sizes, out);
    default: return true;
  }
}

}  // namespace

// `out` has room for the product of `sizes`.
extern "C" int jitney_read_floats(const char* text, int start, int stop, const int64_t* sizes, int depth, float* out) {
  Reader reader(text + start, text + stop);
  return reader.read_values(sizes, depth, out) && reader.is_at_end();
}

// Reads each of the bodies, which lie end to end, that fits the template. Their values go one after another, into
// arrays that each have room for `count` bodies. Sets `fits` for each body, and returns how many did.
extern "C" int jitney_read_bodies(const char* bodies, const int64_t* lengths, int count, const Part* parts, int part_count,
                                  const char* texts, const int64_t* sizes, char* out, char* fits) {
  int read = 0;
  for (int body = 0; body < count; bodies += lengths[body++]) {
    Reader reader(bodies, bodies + lengths[body]);
    bool is_fit = true;
    for (const Part* part = parts; is_fit && part < parts + part_count; ++part) {
      is_fit = read_part(reader, *part, texts, sizes, out + count * part->array_start + read * part->step + part->offset);
    }
    fits[body] = is_fit && reader.is_at_end();
    read += fits[body];
  }
  return read;
}
