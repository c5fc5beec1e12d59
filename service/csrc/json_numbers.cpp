// Reads a tensor's numbers, and bodies that differ only in theirs.

#include "json_reader.h"

using jitney::Reader;

namespace {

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
