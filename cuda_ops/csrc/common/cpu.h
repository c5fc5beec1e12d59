// Building blocks for the CPU kernels.
#pragma once

#include <cstdint>
#include <cstring>

// Compiles a function twice, and lets the loader choose the AVX2 copy where it can run. Not for templates.
#if defined(__x86_64__) && defined(__GLIBC__) && __has_attribute(target_clones)
#define JITNEY_VECTORISED __attribute__((target_clones("default", "avx2")))
#else
#define JITNEY_VECTORISED
#endif

namespace jitney {

constexpr int kCacheLine = 64;

template <typename To, typename From>
inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// IEEE binary16. The conversions only select between values, so loops over them vectorise on any processor.
class Half {
 public:
  Half() = default;

  // Rounds to nearest, ties to even.
  explicit Half(float value) {
    const uint32_t bits = bit_cast<uint32_t>(value);
    const uint32_t magnitude = bits & 0x7fffffff;
    const uint32_t normal = (magnitude - kBiasGap + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    // Floats just above 0.5 are 2^-24 apart, as subnormal halves are, so the addition does the rounding.
    const uint32_t subnormal = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<uint32_t>(0.5f);
    uint32_t half = magnitude < bit_cast<uint32_t>(0x1p-14f) ? subnormal : normal;
    half = magnitude >= bit_cast<uint32_t>(0x1p16f) ? kInfinity : half;
    half = magnitude > kFloatInfinity ? kNan : half;
    bits_ = static_cast<uint16_t>(half | ((bits >> 16) & 0x8000));
  }

  explicit operator float() const {
    const int32_t bits = bits_;
    const int32_t magnitude = bits & 0x7fff;
    const uint32_t normal = (magnitude << 13) + kBiasGap;
    const uint32_t subnormal = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    uint32_t single = magnitude < 0x0400 ? subnormal : normal;
    single |= magnitude >= kInfinity ? kFloatInfinity : 0;
    return bit_cast<float>(single | (static_cast<uint32_t>(bits & 0x8000) << 16));
  }

 private:
  static constexpr uint32_t kBiasGap = (127 - 15) << 23;
  static constexpr uint32_t kFloatInfinity = 0x7f800000;
  static constexpr int32_t kInfinity = 0x7c00;
  static constexpr int32_t kNan = 0x7e00;
  uint16_t bits_;
};

}  // namespace jitney
