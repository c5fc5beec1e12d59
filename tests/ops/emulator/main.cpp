// Calls the launcher LAUNCHER of the file SOURCE, whatever its signature:
//
//   program forward|backward|threads ARGUMENT...
//
// A number is given as text. A pointer is given as OFFSET:FILE: the file is read into memory OFFSET bytes past a
// 16-byte boundary, and written back after the call. The last parameter, the stream, is not given.
#include SOURCE

#include <filesystem>
#include <fstream>
#include <list>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace emulator {

class Buffer {
 public:
  explicit Buffer(const std::string& argument)
      : path_(argument.substr(argument.find(':') + 1)),
        offset_(std::stoul(argument)),
        // Not a byte more than needed, so that AddressSanitizer sees any overrun.
        bytes_(offset_ + std::filesystem::file_size(path_)) {
    std::ifstream(path_, std::ios::binary).read(data(), bytes_.size() - offset_);
  }
  char* data() { return bytes_.size() == offset_ ? nullptr : bytes_.data() + offset_; }
  void save() { std::ofstream(path_, std::ios::binary).write(data(), bytes_.size() - offset_); }

 private:
  std::string path_;
  size_t offset_;
  std::vector<char> bytes_;
};

std::list<Buffer> buffers;

template <typename T>
T parse(const char* argument) {
  if constexpr (std::is_pointer_v<T>) {
    // The null that ends argv falls on the stream.
    return reinterpret_cast<T>(argument == nullptr ? &stream : buffers.emplace_back(argument).data());
  } else if constexpr (std::is_same_v<T, double>) {
    return std::stod(argument);
  } else {
    static_assert(std::is_same_v<T, int64_t>, "a launcher's settings are int64_t or double");
    return std::stoll(argument);
  }
}

template <typename... Parameters, size_t... kIndices>
int call(int (*launcher)(Parameters...), char** arguments, std::index_sequence<kIndices...>) {
  return launcher(parse<Parameters>(arguments[kIndices])...);
}

template <typename... Parameters>
int call(int (*launcher)(Parameters...), size_t count, char** arguments) {
  if (count + 1 != sizeof...(Parameters)) fail("wrong number of arguments for the launcher");
  return call(launcher, arguments, std::index_sequence_for<Parameters...>());
}

}  // namespace emulator

int main(int argc, char** argv) {
  using namespace emulator;
  const std::string name = argv[1];
  schedule = name == "forward" ? Schedule::kForward : name == "backward" ? Schedule::kBackward : Schedule::kThreads;
  const int error = call(LAUNCHER, argc - 2, argv + 2);
  if (error != cudaSuccess) fail(("the launcher returned CUDA error " + std::to_string(error)).c_str());
  for (Buffer& buffer : buffers) buffer.save();
}
