// Stands in for CUDA's header.
#pragma once

#include "common/cpu.h"

using __half = jitney::Half;
