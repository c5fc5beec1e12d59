// One launch, with one block for each square tile of the output and no scratch memory. The block takes the lines under
// its tile a band at a time: it resamples along them into shared memory, then across them into registers.
// Weights are computed where they are used, each for 12 multiply-adds, so no picture is too large for a table.
#include "common/device.cuh"
#include "resize_normalize/geometry.h"

namespace jitney {
namespace {

constexpr int kTile = 32;
// A thread loads a patch of 4 x 4 pixels at a time: each row of it is three words.
constexpr int kPatch = 4;
constexpr int kGroups = kTile / kPatch;
constexpr int kBandLines = kGroups * kPatch;
constexpr int kThreads = kTile * kGroups;
// Long windows are summed in runs, so that FP32 does not lose their small terms.
constexpr int kTapsPerRun = 4096;

struct PatchRow {
  uint32_t words[kChannels];

  // Makes the byte the low end of the mantissa of 2^23, because conversions run at a fraction of the speed.
  __device__ float level(int pixel, int channel) const {
    const int byte = pixel * kChannels + channel;
    return __uint_as_float(__byte_perm(words[byte / 4], 0x4b000000, 0x7440 | byte % 4)) - 0x1p23f;
  }
};

// Loads the 12 bytes at each of `offsets`, which ascend. Neighbouring threads load neighbouring bytes.
__device__ void load_patch(const ResizeProblem& problem, const int64_t (&offsets)[kPatch], PatchRow (&rows)[kPatch]) {
  if (offsets[0] >= 3 && offsets[kPatch - 1] + 16 <= problem.pixel_bytes) {
#pragma unroll
    for (int row = 0; row < kPatch; ++row) {
      const uint8_t* start = problem.pixels + offsets[row];
      const unsigned skipped = reinterpret_cast<uintptr_t>(start) % 4;
      const uint32_t* words = reinterpret_cast<const uint32_t*>(start - skipped);
#pragma unroll
      for (int i = 0; i < kChannels; ++i) rows[row].words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skipped);
    }
    return;
  }
  // Whole words would cross an end of the pixels.
#pragma unroll
  for (int row = 0; row < kPatch; ++row) {
    rows[row] = {};
#pragma unroll
    for (int byte = 0; byte < kPatch * kChannels; ++byte) {
      const int64_t offset = offsets[row] + byte;
      if (offset < problem.pixel_bytes) rows[row].words[byte / 4] |= uint32_t{problem.pixels[offset]} << byte % 4 * 8;
    }
  }
}

__device__ float clamped(float level) { return fminf(fmaxf(level, 0.0f), 255.0f); }

// What one window makes of the kPatch lines from `first_line` on. A patch may overhang the window or the picture:
// pixels past the window weigh nothing, and lines past the picture are never used.
template <bool kLinesAreColumns>
__device__ void resample_along(const ResizeProblem& problem, const Picture& picture, const Window& window,
                               int64_t first_line, float (&levels)[kPatch][kChannels]) {
  const int64_t taps = window.end - window.begin;
  float total = 0;
  for (int64_t run = 0; run < taps; run += kTapsPerRun) {
    const int run_taps = taps - run < kTapsPerRun ? taps - run : kTapsPerRun;
    float run_sums[kPatch][kChannels] = {}, run_total = 0;
    for (int first_tap = 0; first_tap < run_taps; first_tap += kPatch) {
      const int64_t position = window.begin + run + first_tap;
      const int64_t top = kLinesAreColumns ? position : first_line, left = kLinesAreColumns ? first_line : position;
      int64_t offsets[kPatch];
      offsets[0] = picture.offset + (top * picture.width + left) * kChannels;
#pragma unroll
      for (int row = 1; row < kPatch; ++row) {
        offsets[row] = offsets[row - 1] + (top + row < picture.height ? picture.width * kChannels : 0);
      }
      PatchRow rows[kPatch];
      load_patch(problem, offsets, rows);
#pragma unroll
      for (int tap = 0; tap < kPatch; ++tap) {
        const bool inside = first_tap + tap < run_taps;
        const float weight = inside ? window.weight(run + first_tap + tap, problem.settings.bicubic) : 0;
        run_total += weight;
#pragma unroll
        for (int line = 0; line < kPatch; ++line) {
#pragma unroll
          for (int channel = 0; channel < kChannels; ++channel) {
            const float level = kLinesAreColumns ? rows[tap].level(line, channel) : rows[line].level(tap, channel);
            run_sums[line][channel] += weight * level;
          }
        }
      }
    }
    total += run_total;
#pragma unroll
    for (int i = 0; i < kPatch * kChannels; ++i)
      levels[i / kChannels][i % kChannels] += run_sums[i / kChannels][i % kChannels];
  }
  const float scale = 1 / total;
#pragma unroll
  for (int i = 0; i < kPatch * kChannels; ++i) {
    levels[i / kChannels][i % kChannels] = clamped(levels[i / kChannels][i % kChannels] * scale);
  }
}

// What every thread of a block needs to know. Working it out takes FP64 and 64-bit division, so few threads do.
struct Tile {
  Picture picture;
  Plan plan;
  int64_t first_start, second_start;  // The tile's first output pixel on each pass's axis.
  Window along[kTile], across[kTile];
  int32_t begin_line, end_line;
};

__device__ void prepare_tile(const ResizeProblem& problem, int64_t row, int top, int left, Tile& tile) {
  const int thread = threadIdx.x;
  if (thread < 2 * kTile) {
    const Picture picture = picture_at(problem, row);
    const bool present = lies_within(picture, problem.pixel_bytes);
    const Plan plan = make_plan(present ? picture : Picture{0, 1, 1}, problem.settings);
    const int64_t first_start = plan.lines_are_columns ? top : left, second_start = plan.lines_are_columns ? left : top;
    const bool along = thread < kTile;
    const int64_t index = (along ? first_start : second_start) + thread % kTile;
    const Pass pass = along ? plan.first : plan.second;
    (along ? tile.along : tile.across)[thread % kTile] =
        present ? window_at(pass, index, problem.settings.bicubic) : Window{};
    if (thread == 0)
      tile.picture = picture, tile.plan = plan, tile.first_start = first_start, tile.second_start = second_start;
  }
  __syncthreads();
  if (thread == 0) {
    int first = 0, last = kTile - 1;
    while (first < last && tile.across[first].end == 0) ++first;
    while (first < last && tile.across[last].end == 0) --last;
    tile.begin_line = tile.across[first].begin;
    tile.end_line = tile.across[last].end;
  }
  __syncthreads();
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    resize_kernel(ResizeProblem problem, unsigned tile_rows, unsigned tile_columns) {
  __shared__ Tile tile;
  // Padded, so that neither order of threads meets in one bank.
  __shared__ float band[kChannels][kBandLines][kTile + 1];
  const ResizeSettings& settings = problem.settings;
  const int64_t row = blockIdx.x / tile_columns / tile_rows;
  prepare_tile(problem, row, blockIdx.x / tile_columns % tile_rows * kTile, blockIdx.x % tile_columns * kTile, tile);

  // Whichever way the lines run, neighbouring threads are neighbours along a row of the picture and of the output.
  const bool lines_are_columns = tile.plan.lines_are_columns;
  const int place = lines_are_columns ? threadIdx.x / kGroups : threadIdx.x % kTile;
  const int group = lines_are_columns ? threadIdx.x % kGroups : threadIdx.x / kTile;
  const Window along = tile.along[place];
  const Picture picture = tile.picture;

  float sums[kPatch][kChannels] = {}, totals[kPatch] = {};
  for (int64_t band_begin = tile.begin_line; band_begin < tile.end_line; band_begin += kBandLines) {
    const int64_t first_line = band_begin + group * kPatch;
    float levels[kPatch][kChannels] = {};
    if (along.end != 0 && first_line < tile.end_line) {
      if (lines_are_columns) {
        resample_along<true>(problem, picture, along, first_line, levels);
      } else {
        resample_along<false>(problem, picture, along, first_line, levels);
      }
    }
#pragma unroll
    for (int i = 0; i < kPatch * kChannels; ++i) {
      band[i % kChannels][group * kPatch + i / kChannels][place] = levels[i / kChannels][i % kChannels];
    }
    __syncthreads();

#pragma unroll
    for (int output = 0; output < kPatch; ++output) {
      const Window across = tile.across[output * kGroups + group];
      const int first_tap = band_begin - across.begin;
      const int end = across.end - band_begin < kBandLines ? across.end - band_begin : kBandLines;
      for (int line = first_tap < 0 ? -first_tap : 0; line < end; ++line) {
        const float weight = across.weight(first_tap + line, settings.bicubic);
        totals[output] += weight;
#pragma unroll
        for (int channel = 0; channel < kChannels; ++channel)
          sums[output][channel] += weight * band[channel][line][place];
      }
    }
    __syncthreads();
  }

  T* out = static_cast<T*>(problem.batch) + row * settings.height * settings.width * kChannels;
  const int64_t first_index = tile.first_start + place;
#pragma unroll
  for (int output = 0; output < kPatch; ++output) {
    const int64_t second_index = tile.second_start + output * kGroups + group;
    if (first_index >= tile.plan.first.output_size || second_index >= tile.plan.second.output_size) continue;
    const bool covered = along.end != 0 && totals[output] != 0;
    const float scale = 1 / totals[output];
    T* pixel = out + first_index * tile.plan.first.output_step + second_index * tile.plan.second.output_step;
#pragma unroll
    for (int index = 0; index < kChannels; ++index) {
      const Channel channel = channel_at(settings, index);
      pixel[channel.output_offset] =
          T(channel.normalized(covered ? clamped(sums[output][index] * scale) : settings.fill));
    }
  }
}

}  // namespace
}  // namespace jitney

int jitney_resize_normalize_cuda(const uint8_t* pixels, const int64_t* pictures, void* batch, int64_t rows,
                                 int64_t pixel_bytes, int64_t height, int64_t width, int64_t fit, int64_t shortest_edge,
                                 int64_t bicubic, int64_t channels_last, int64_t bgr, int64_t fp16, double fill,
                                 double mean0, double mean1, double mean2, double deviation0, double deviation1,
                                 double deviation2, void* stream) {
  using namespace jitney;
  if (rows < 0 || rows > INT32_MAX || pixel_bytes < 0 || height < 1 || height > kMaxOutputSide || width < 1 ||
      width > kMaxOutputSide || fit < 0 || fit > static_cast<int64_t>(Fit::kCenter) || shortest_edge < 0 ||
      shortest_edge > kMaxOutputSide) {
    return cudaErrorInvalidValue;
  }
  if (rows == 0) return cudaSuccess;
  const auto single = [](double value) { return static_cast<float>(value); };
  const ResizeSettings settings{height,
                                width,
                                Fit{fit},
                                shortest_edge,
                                bicubic != 0,
                                channels_last != 0,
                                bgr != 0,
                                fp16 != 0,
                                single(fill),
                                {single(mean0), single(mean1), single(mean2)},
                                {single(deviation0), single(deviation1), single(deviation2)}};
  const unsigned tile_rows = (height + kTile - 1) / kTile, tile_columns = (width + kTile - 1) / kTile;
  return launch(fp16 ? resize_kernel<__half> : resize_kernel<float>, rows * tile_rows * tile_columns, kThreads, stream,
                ResizeProblem{pixels, pictures, batch, pixel_bytes, settings}, tile_rows, tile_columns);
}
