// A picture is read once, a band of lines at a time. Each band is resampled along its lines and then added to the
// output lines that weigh it, so the memory needed depends on the output's size and not on the picture's.
#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/row_sum.h"
#include "resize_normalize/geometry.h"

namespace jitney {
namespace {

// Lines that share each weight's load, with a chain of additions each.
constexpr int kBandLines = 8;
// Longer lines are taken in strips, which bounds the table of weights.
constexpr int64_t kStripPixels = 1 << 14;

// Red, green, blue and a lane that is never used.
using Pixel = float __attribute__((vector_size(16)));
constexpr int kLanes = 4;

struct Filter {
  Window window;
  float scale;  // Makes the weights sum to 1.
};

// One for each output pixel that the picture covers.
std::vector<Filter> make_filters(const Pass& pass, bool bicubic) {
  std::vector<Filter> filters;
  for (int64_t index = pass.begin(); index < pass.end(); ++index) {
    const Window window = window_at(pass, index, bicubic);
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (int32_t tap = 0; tap < window.end - window.begin; ++tap) total += window.weight(tap, bicubic);
    filters.push_back({window, static_cast<float>(1 / total)});
  }
  return filters;
}

// The largest number of windows that hold the same source pixel.
int64_t most_overlapping(const std::vector<Filter>& filters) {
  size_t most = 0;
  for (size_t first = 0, last = 0; last < filters.size(); ++last) {
    while (filters[first].window.end <= filters[last].window.begin) ++first;
    most = std::max(most, last - first + 1);
  }
  return most;
}

// The parts of the first pass's filters that fall on the pixels [begin, end) of a line.
struct Strip {
  struct Taps {
    int32_t filter, first_pixel, count;
  };
  int64_t begin = -1, end = -1;
  std::vector<Taps> taps;
  std::vector<float> weights;
};

JITNEY_VECTORISED void move_strip(const std::vector<Filter>& filters, bool bicubic, int64_t begin, Strip& strip) {
  strip.begin = begin;
  strip.end = std::min<int64_t>(begin + kStripPixels, filters.back().window.end);
  strip.taps.clear();
  strip.weights.clear();
  for (int32_t index = 0; index < static_cast<int32_t>(filters.size()); ++index) {
    const auto [window, scale] = filters[index];
    const int32_t first = std::max<int64_t>(window.begin, begin);
    const int32_t count = std::min<int64_t>(window.end, strip.end) - first;
    if (count <= 0) continue;
    strip.taps.push_back({index, static_cast<int32_t>(first - begin), count});
    strip.weights.resize(strip.weights.size() + count);
    float* weights = &strip.weights.back() + 1 - count;
    for (int32_t tap = 0; tap < count; ++tap) weights[tap] = window.weight(first - window.begin + tap, bicubic) * scale;
  }
}

// A strip of a band's lines as floats, in the picture's own order.
struct Levels {
  std::vector<float> values;
  int64_t line_step, pixel_step;
  std::vector<uint8_t> gathered;
};

JITNEY_VECTORISED void widen(const uint8_t* __restrict bytes, int64_t count, float* __restrict values) {
  for (int64_t i = 0; i < count; ++i) values[i] = bytes[i];
}

void load_levels(const uint8_t* corner, const Plan& plan, int64_t lines, int64_t pixels, Levels& levels) {
  constexpr int64_t kBandValues = kBandLines * kChannels;
  levels.values.resize(pixels * kBandValues + 1);  // The last pixel's unused lane is loaded too.
  levels.line_step = plan.lines_are_columns ? kChannels : pixels * kChannels;
  levels.pixel_step = plan.lines_are_columns ? kBandValues : kChannels;
  if (!plan.lines_are_columns) {
    for (int64_t line = 0; line < lines; ++line) {
      widen(corner + line * plan.second.source_step, pixels * kChannels, &levels.values[line * levels.line_step]);
    }
    return;
  }
  // A band of columns has too few bytes in each row to widen them where they are.
  levels.gathered.resize(pixels * kBandValues);
  uint8_t* target = levels.gathered.data();
  for (int64_t row = 0; row < pixels; ++row, corner += plan.first.source_step, target += kBandValues) {
    __builtin_prefetch(corner + kCacheLine);  // For the next bands: the processor does not foresee this order.
    if (lines == kBandLines) {
      std::memcpy(target, corner, kBandValues);  // A size known to the compiler needs no call.
    } else {
      std::memcpy(target, corner, lines * kChannels);
    }
  }
  widen(levels.gathered.data(), pixels * kBandValues, levels.values.data());
}

// Adds a strip's share to `band`, which holds kBandLines lines of `length` pixels.
JITNEY_VECTORISED void resample_along(const Levels& levels, const Strip& strip, int64_t length,
                                      Pixel* __restrict band) {
  const float* weight = strip.weights.data();
  for (const Strip::Taps& taps : strip.taps) {
    const float* source = levels.values.data() + taps.first_pixel * levels.pixel_step;
    Pixel sums[kBandLines] = {};
    for (int32_t tap = 0; tap < taps.count; ++tap, ++weight, source += levels.pixel_step) {
      for (int line = 0; line < kBandLines; ++line) {
        Pixel pixel;
        std::memcpy(&pixel, source + line * levels.line_step, sizeof pixel);
        sums[line] += pixel * *weight;
      }
    }
    for (int line = 0; line < kBandLines; ++line) band[line * length + taps.filter] += sums[line];
  }
}

inline float clamped(float level) {
  level = level > 0 ? level : 0;
  return level < 255 ? level : 255;
}

JITNEY_VECTORISED void clamp_all(float* levels, int64_t count) {
  for (int64_t i = 0; i < count; ++i) levels[i] = clamped(levels[i]);
}

template <typename T>
[[gnu::always_inline]] inline void write_channels(const float* __restrict sums, int64_t length, int64_t step,
                                                  const ResizeSettings& settings, T* __restrict out) {
  for (int index = 0; index < kChannels; ++index) {
    const Channel channel = channel_at(settings, index);
    for (int64_t i = 0; i < length; ++i) {
      out[channel.output_offset + i * step] = T(channel.normalized(clamped(sums[i * kLanes + index])));
    }
  }
}

JITNEY_VECTORISED void write_line(const float* sums, int64_t length, int64_t step, const ResizeSettings& settings,
                                  float* out) {
  write_channels(sums, length, step, settings, out);
}

JITNEY_VECTORISED void write_line(const float* sums, int64_t length, int64_t step, const ResizeSettings& settings,
                                  Half* out) {
  write_channels(sums, length, step, settings, out);
}

template <typename T>
void write_fill(const ResizeSettings& settings, T* out) {
  const int64_t step = settings.channels_last ? kChannels : 1;
  for (int index = 0; index < kChannels; ++index) {
    const Channel channel = channel_at(settings, index);
    const T value(channel.normalized(settings.fill));
    for (int64_t i = 0; i < settings.height * settings.width; ++i) out[channel.output_offset + i * step] = value;
  }
}

// Resamples pictures one after another, reusing its buffers.
class Resampler {
 public:
  explicit Resampler(const ResizeSettings& settings) : settings_(settings) {}

  template <typename T>
  void resize(const uint8_t* source, const Plan& plan, T* out) {
    along_ = make_filters(plan.first, settings_.bicubic);
    const std::vector<Filter> across = make_filters(plan.second, settings_.bicubic);
    const int64_t length = along_.size(), line_count = across.size(), line_values = length * kLanes;
    if (length * line_count < settings_.height * settings_.width) write_fill(settings_, out);
    out += plan.first.begin() * plan.first.output_step + plan.second.begin() * plan.second.output_step;
    strip_.begin = -1;

    // Only the output lines whose windows straddle the edge of a band are open at once, so they share a ring of sums.
    const int64_t slots = most_overlapping(across);
    sums_.assign(slots * line_values, 0.0f);
    int64_t finished = 0;
    for (int64_t band = across.front().window.begin; finished < line_count; band += kBandLines) {
      const int64_t band_end = std::min<int64_t>(band + kBandLines, across.back().window.end);
      resample_band(source + band * plan.second.source_step, plan, band_end - band);
      for (int64_t line = finished; line < line_count && across[line].window.begin < band_end; ++line) {
        float* sums = &sums_[line % slots * line_values];
        add_band(across[line], band, band_end, sums);
        if (across[line].window.end > band_end) continue;
        write_line(sums, length, plan.first.output_step, settings_, out + line * plan.second.output_step);
        std::fill_n(sums, line_values, 0.0f);
        ++finished;
      }
    }
  }

 private:
  float* band_levels() { return reinterpret_cast<float*>(band_.data()); }

  void resample_band(const uint8_t* first_line, const Plan& plan, int64_t lines) {
    band_.assign(kBandLines * along_.size(), Pixel{});
    for (int64_t begin = along_.front().window.begin; begin < along_.back().window.end; begin += kStripPixels) {
      if (strip_.begin != begin) move_strip(along_, settings_.bicubic, begin, strip_);
      load_levels(first_line + begin * plan.first.source_step, plan, lines, strip_.end - begin, levels_);
      resample_along(levels_, strip_, along_.size(), band_.data());
    }
    if (settings_.bicubic) clamp_all(band_levels(), band_.size() * kLanes);
  }

  void add_band(const Filter& filter, int64_t band, int64_t band_end, float* sums) {
    const int64_t line_values = along_.size() * kLanes, end = std::min<int64_t>(filter.window.end, band_end);
    const float* lines[kBandLines];
    float weights[kBandLines];
    int count = 0;
    for (int64_t line = std::max<int64_t>(filter.window.begin, band); line < end; ++line, ++count) {
      lines[count] = band_levels() + (line - band) * line_values;
      weights[count] = filter.window.weight(line - filter.window.begin, settings_.bicubic) * filter.scale;
    }
    add_rows(lines, weights, count, lines, line_values, sums);
  }

  const ResizeSettings& settings_;
  std::vector<Filter> along_;
  Strip strip_;
  Levels levels_;
  std::vector<Pixel> band_;
  std::vector<float> sums_;
};

void check_picture(const Picture& picture, int64_t row, int64_t pixel_bytes) {
  using std::to_string;
  if (lies_within(picture, pixel_bytes)) return;
  const std::string size = to_string(picture.height) + " x " + to_string(picture.width);
  throw std::invalid_argument("picture " + to_string(row) + ": " +
                              (has_valid_size(picture)
                                   ? size + " x 3 bytes at offset " + to_string(picture.offset) +
                                         " do not lie within the " + to_string(pixel_bytes) + " bytes of pixels"
                                   : "height and width must be 1 to " + to_string(kMaxPictureSide) + ", got " + size));
}

}  // namespace

void resize_normalize_cpu(const ResizeProblem& problem, int64_t begin_row, int64_t end_row) {
  const ResizeSettings& settings = problem.settings;
  Resampler resampler(settings);
  for (int64_t row = begin_row; row < end_row; ++row) {
    const Picture picture = picture_at(problem, row);
    check_picture(picture, row, problem.pixel_bytes);
    const uint8_t* source = problem.pixels + picture.offset;
    const Plan plan = make_plan(picture, settings);
    const int64_t first_value = row * settings.height * settings.width * kChannels;
    if (settings.fp16) {
      resampler.resize(source, plan, static_cast<Half*>(problem.batch) + first_value);
    } else {
      resampler.resize(source, plan, static_cast<float*>(problem.batch) + first_value);
    }
  }
}

}  // namespace jitney
