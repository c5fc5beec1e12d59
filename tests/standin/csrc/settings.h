// The STANDIN_* variables, read once. README.md describes them.
#pragma once

#include <cstdlib>
#include <string>

namespace standin {

inline long number_setting(const char* name, long fallback) {
  const char* value = std::getenv(name);
  return value ? std::atol(value) : fallback;
}

inline std::string path_setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

struct Settings {
  bool zeros = number_setting("STANDIN_ZEROS", 0);
  int gpus = number_setting("STANDIN_GPUS", 2);
  long megabytes = number_setting("STANDIN_MB", 16384);
  int sm = number_setting("STANDIN_SM", 80);
  long capture_ms = number_setting("STANDIN_CAPTURE_MS", 0);
  long wait_ms = number_setting("STANDIN_WAIT_MS", 0);
  int driver_version = number_setting("STANDIN_DRIVER_VERSION", 13000);
  int init_status = number_setting("STANDIN_INIT_STATUS", 0);
  std::string ask_file = path_setting("STANDIN_ASK");
  std::string poison_file = path_setting("STANDIN_POISON_FILE");
  std::string megabytes_file = path_setting("STANDIN_MB_FILE");
  std::string violations_file = path_setting("STANDIN_VIOLATIONS_FILE");
};

// Like all the stand-in's state, it is never destroyed: onnxruntime calls CUDA from its own static destructors.
inline const Settings& settings() {
  static const Settings& read = *new Settings;
  return read;
}

}  // namespace standin
