// Reads a table's JSON into one array for each of a model's inputs. table_reader.py writes the structures here.
// Like the other readers it takes only the ordinary case, in which it must agree with json_tables.py.

#include <algorithm>
#include <array>
#include <new>
#include <string_view>
#include <vector>

#include "json_reader.h"

namespace {

using std::string_view;

struct Column {
  enum Kind : int64_t { kIgnored, kText, kFloat32, kFloat64, kInt32, kInt64, kBool };
  int64_t kind;
  // In bytes: the arrays before its own take `array_start` for each row, its own `step`, and it is `offset` into that.
  int64_t array_start, step, offset;
  int64_t gap_length;  // 0 if it takes none
  char gap[8];
};

// One spelling of a column's name, with its quotes. They are sorted.
struct Name {
  int64_t start, length, column;
};

// The columns that are needed come first, in their order. Rows with no names have just those, or all in `order`.
struct Table {
  int64_t columns, needed, names, order;  // how many
  int64_t first_text;                     // the number of the first text that is read
  int64_t most_strings;                   // in a body
  int64_t takes_others;                   // if so, unknown names stand for one more column, which is ignored
};

constexpr int64_t kMostNames = 4096;  // with unknown ones among them

enum Form { kRows, kSplit, kColumns };

// Gathers texts as a JSON list, still undecoded, and numbers them. One that was seen lately keeps its number.
class Texts {
 public:
  Texts(char* out, int32_t first) : out_(out), next_(first) {}

  int32_t number_of(string_view text) {
    Seen& seen = seen_[std::hash<string_view>()(text) % seen_.size()];
    if (seen.text != text) {
      seen = {text, next_++};
      out_[length_] = length_ ? ',' : '[';
      length_ += 1 + text.copy(out_ + length_ + 1, text.size());
    }
    return seen.number;
  }

  int64_t close() {
    if (length_) out_[length_++] = ']';
    return length_;
  }

 private:
  struct Seen {
    string_view text;
    int32_t number;
  };
  std::array<Seen, 512> seen_{};
  char* const out_;
  int64_t length_ = 0;
  int32_t next_;
};

// What the readers of a call's bodies share.
struct Job {
  const Table& table;
  const Column* columns;
  const Name* names;
  const char* spellings;
  const int64_t* order;
  char* out;
  int64_t capacity;  // of each array, in rows
  Texts texts;
  std::vector<const Name*> last_names;  // by place in the last record
  std::vector<int64_t> given_in;        // by column: the last set of names that had it
  int64_t name_sets = 0;

  string_view spelling(const Name& name) const { return {spellings + name.start, static_cast<size_t>(name.length)}; }
};

class TableReader : public jitney::Reader {
 public:
  TableReader(const char* start, const char* stop, Job& job, int64_t first_row, int64_t most_rows)
      : Reader(start, stop), job_(job), table_(job.table), first_row_(first_row), most_rows_(most_rows) {}

  // The number of rows, or 0. With a `key`, the table is the value of an object that has only that key.
  // With none, anything may follow it.
  int64_t read(string_view key, int form) {
    if (!key.empty() && !(skip('{') && skip_word(key) && skip(':'))) return 0;
    const bool is_read = form == kSplit ? read_split() : form == kColumns ? read_columns() : read_rows();
    if (!is_read || (!key.empty() && !skip('}'))) return 0;
    skip_spaces();
    return (key.empty() || is_at_end()) && strings_ <= table_.most_strings ? rows_ : 0;
  }

  int64_t bytes_left() const { return stop_ - at_; }

 private:
  bool skip_word(string_view word) {
    skip_spaces();
    return skip_exactly(word.data(), word.size());
  }

  bool is_next(char expected) {
    skip_spaces();
    return peek(at_) == expected;
  }

  // A list or an object, of at least one item. `read_item` is told each one's place.
  template <typename ReadItem>
  bool read_each(char opening, char closing, ReadItem read_item) {
    if (!skip(opening)) return false;
    int64_t place = 0;
    do {
      if (!read_item(place++)) return false;
    } while (skip(','));
    return skip(closing);
  }

  template <typename ReadRow>
  bool read_each_row(ReadRow read_row) {
    return read_each('[', ']', [&](int64_t row) {
      rows_ = row + 1;
      return row < most_rows_ && read_row(row);
    });
  }

  // All are records, or all lists, or all lone cells.
  bool read_rows() {
    char kind = 0;
    bool has_all = table_.order == table_.needed;
    return read_each_row([&](int64_t row) {
      if (row == 0) kind = is_next('{') ? '{' : is_next('[') ? '[' : 0;
      if (kind == '{') return read_named('{', '}', [&](int64_t column) { return skip(':') && read_value(column, row); });
      if (kind == 0) return table_.needed == 1 && read_cell(0, row);
      if (row == 0 && table_.order > table_.needed) {
        const char* const start = at_;
        if ((has_all = read_list(job_.order, table_.order, row))) return true;
        at_ = start;
      }
      return has_all ? read_list(job_.order, table_.order, row) : read_list(nullptr, table_.needed, row);
    });
  }

  bool read_split() {
    std::vector<int64_t> order;
    bool has_index = false;
    const auto read_name = [&](int64_t column) {
      order.push_back(column);
      ++strings_;
      return true;
    };
    const auto read_entry = [&](int64_t) {
      if (order.empty() && skip_word("\"columns\"")) return skip(':') && read_named('[', ']', read_name);
      if (!has_index && skip_word("\"index\"")) {
        has_index = true;
        return skip(':') && read_each('[', ']', [&](int64_t row) { return row < most_rows_ && skip_cell(); });
      }
      return !rows_ && !order.empty() && skip_word("\"data\"") && skip(':') &&
             read_each_row([&](int64_t row) { return read_list(order.data(), order.size(), row); });
    };
    return read_each('{', '}', read_entry);
  }

  bool read_columns() {
    return read_named('{', '}', [&](int64_t column) {
      const int64_t rows = rows_;
      return skip(':') && read_each_row([&](int64_t row) { return read_value(column, row); }) &&
             (!rows || rows == rows_);
    });
  }

  bool read_list(const int64_t* order, int64_t count, int64_t row) {
    if (!skip('[')) return false;
    for (int64_t place = 0; place < count; ++place) {
      if ((place && !skip(',')) || !read_cell(order ? order[place] : place, row)) return false;
    }
    return skip(']');
  }

  // Items that each start with a column's name. Every needed column must be there, and none twice.
  template <typename ReadRest>
  bool read_named(char opening, char closing, ReadRest read_rest) {
    const int64_t name_set = ++job_.name_sets;
    int64_t needed = 0;
    const auto read_item = [&](int64_t place) {
      const Name* unexpected = nullptr;
      const char* const start = at_;
      const Name* const name = read_name(place < table_.columns ? job_.last_names[place] : unexpected);
      if (!name) return table_.takes_others && place < kMostNames && skip_name(start) && read_rest(table_.columns);
      if (job_.given_in[name->column] == name_set) return false;
      job_.given_in[name->column] = name_set;
      needed += name->column < table_.needed;
      return read_rest(name->column);
    };
    return read_each(opening, closing, read_item) && needed == table_.needed;
  }

  const Name* read_name(const Name*& expected) {
    if (expected && skip_word(job_.spelling(*expected))) return expected;
    const string_view text = read_string();
    const Name* const end = job_.names + table_.names;
    const auto is_before = [&](const Name& name, string_view other) { return job_.spelling(name) < other; };
    const Name* const found = std::lower_bound(job_.names, end, text, is_before);
    return expected = found != end && job_.spelling(*found) == text ? found : nullptr;
  }

  // One with an escape might be a known name, spelt in another way.
  bool skip_name(const char* start) {
    at_ = start;
    const string_view text = read_string();
    if (text.empty() || text.find('\\') != string_view::npos) return false;
    job_.texts.number_of(text);
    return true;
  }

  // With its quotes, or empty. What is between them is checked when Python decodes it.
  string_view read_string() {
    if (!is_next('"')) return {};
    const char* const start = at_;
    for (int64_t length = 1; length < stop_ - start; length += start[length] == '\\' ? 2 : 1) {
      if (start[length] == '"') {
        at_ += length + 1;
        return {start, static_cast<size_t>(length + 1)};
      }
    }
    return {};
  }

  bool read_text(int32_t* out) {
    const string_view text = read_string();
    if (!text.empty()) *out = job_.texts.number_of(text);
    return !text.empty() && ++strings_ <= table_.most_strings;
  }

  // Under a name, a cell may be in a list of its own, as a row of an input of shape [N, 1] is.
  bool read_value(int64_t column, int64_t row) {
    return skip('[') ? read_cell(column, row) && skip(']') : read_cell(column, row);
  }

  bool skip_cell() {
    int32_t text;
    double number, *out = &number;
    if (is_next('"')) return read_text(&text);
    return skip_word("null") || skip_word("NaN") || skip_word("true") || skip_word("false") || read_number(out);
  }

  bool read_cell(int64_t place, int64_t row) {
    const Column& column = job_.columns[place];
    if (column.kind == Column::kIgnored) return skip_cell();
    char* const out = job_.out + job_.capacity * column.array_start + (first_row_ + row) * column.step + column.offset;
    skip_spaces();
    if ((peek(at_) | 0x20) == 'n') {
      std::memcpy(out, column.gap, column.gap_length);
      return column.gap_length && (skip_word("null") || skip_word("NaN"));
    }
    switch (column.kind) {
      case Column::kText: return read_text(reinterpret_cast<int32_t*>(out));
      case Column::kFloat32: return read_quantity(reinterpret_cast<float*>(out));
      case Column::kFloat64: return read_quantity(reinterpret_cast<double*>(out));
      case Column::kInt32: return read_whole(reinterpret_cast<int32_t*>(out));
      case Column::kInt64: return read_whole(reinterpret_cast<int64_t*>(out));
      default: {
        int64_t value = 0;
        const bool is_read = read_whole(&value);
        *out = value == 1;
        return is_read && (value == 0 || value == 1);
      }
    }
  }

  template <typename T>
  bool read_quantity(T* out) {
    const char first = peek(at_);
    if (first != 't' && first != 'f') return read_number(out);
    *out = first == 't';
    return skip_word(first == 't' ? "true" : "false");
  }

  // pandas writes 3 as 3.0 in a column that has had a gap. Past 2^53 that no longer says which integer was meant.
  template <typename Integer>
  bool read_whole(Integer* out) {
    const bool is_number = peek(at_) <= '9';
    if (!read_quantity(out)) return false;
    constexpr int64_t kExact = int64_t{1} << 53;
    const int64_t value = *out;
    return !is_number || !skip_exactly(".0", 2) || (value < kExact && value > -kExact);
  }

  Job& job_;
  const Table& table_;
  const int64_t first_row_, most_rows_;
  int64_t rows_ = 0, strings_ = 0;
};

}  // namespace

// Reads each of the bodies, which lie end to end, that holds a table of `least_rows` to `most_rows`. Their rows go one
// after another, into arrays that each have room for `count` * `most_rows`. Sets `fits` for each body, and returns the
// number of rows. `texts` has room for twice the bodies' length and 1, and `ends` is set to how much of that was
// used, and how much of the last body was left.
extern "C" int jitney_read_tables(const char* bodies, const int64_t* lengths, int count, const char* key, int form,
                                  int least_rows, int most_rows, const Table* table, const Column* columns,
                                  const Name* names, const char* spellings, const int64_t* order, char* out, char* fits,
                                  char* texts, int64_t* ends) try {
  Job job{*table, columns, names, spellings, order, out, int64_t{count} * most_rows,
          Texts(texts, table->first_text), std::vector<const Name*>(table->columns),
          std::vector<int64_t>(table->columns)};
  int rows = 0;
  for (int body = 0; body < count; bodies += lengths[body++]) {
    TableReader reader(bodies, bodies + lengths[body], job, rows, most_rows);
    const int64_t read = reader.read(key, form);
    ends[1] = reader.bytes_left();
    fits[body] = read >= least_rows;
    if (fits[body]) rows += read;
  }
  ends[0] = job.texts.close();
  return rows;
} catch (const std::bad_alloc&) {
  return 0;
}
