// The counts, and the ways to read them. counts.py is the other end.
#pragma once

#include <string>

namespace standin {

// Adds to a single figure, or to one entry of a table.
void count(const char* figure);
void count(const char* table, const std::string& entry, long amount = 1);

// Starts, once, the thread that answers STANDIN_ASK. A process that never calls CUDA therefore never answers.
void start_answering();

}  // namespace standin
