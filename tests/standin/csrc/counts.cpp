#include "counts.h"

#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <thread>

#include "calls.h"
#include "memory.h"
#include "settings.h"

namespace standin {
namespace {

using Table = std::map<std::string, long>;

Table& figures = *new Table;
auto& tables = *new std::map<std::string, Table>;

// No name holds a quote or a backslash.
std::string json_key(const std::string& name) { return '"' + name + "\":"; }

void append(std::string& list, const std::string& item) { list += (list.empty() ? "" : ",") + item; }

std::string json_members(const Table& table) {
  std::string members;
  for (const auto& [name, value] : table) append(members, json_key(name) + std::to_string(value));
  return members;
}

std::string counts_as_json(bool restart_peaks) {
  std::lock_guard<std::mutex> hold(state_lock());
  std::string now, peaks;
  for (int gpu = 0; gpu < settings().gpus; ++gpu) {
    Usage& usage = usage_of(gpu);
    if (restart_peaks) usage.peak = usage.now;
    append(now, std::to_string(usage.now));
    append(peaks, std::to_string(usage.peak));
  }
  std::string members = json_members(figures);
  for (const auto& [name, table] : tables) append(members, json_key(name) + "{" + json_members(table) + "}");
  append(members, json_key("device_bytes") + "[" + now + "]");
  append(members, json_key("peak_device_bytes") + "[" + peaks + "]");
  append(members, json_key("pinned_bytes") + std::to_string(usage_of(kPinned).now));
  return "{" + members + "}";
}

// The question is removed only once the answer is whole.
void answer_forever() {
  const std::string& question = settings().ask_file;
  for (;; usleep(5000)) {
    std::ifstream file(question);
    if (!file) continue;
    std::string request;
    std::getline(file, request);
    std::ofstream(question + ".json") << counts_as_json(request == "restart peaks");
    std::remove(question.c_str());
  }
}

}  // namespace

void count(const char* figure) { ++figures[figure]; }

void count(const char* table, const std::string& entry, long amount) { tables[table][entry] += amount; }

void start_answering() {
  static bool started = false;
  if (started || settings().ask_file.empty()) return;
  started = true;
  std::thread(answer_forever).detach();
}

// The text lasts until this thread asks again.
extern "C" const char* standin_counts(int restart_peaks) {
  thread_local std::string text;
  text = counts_as_json(restart_peaks);
  return text.c_str();
}

}  // namespace standin
