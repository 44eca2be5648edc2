// kmlip for LibTorch programs, with the names, checks and results of the Python package. These functions call the
// torch.ops.kmlip operators, so autograd follows them and they run on the current stream. docs/python.md and
// docs/descriptors.md give their formulas and conventions. Bad input throws an exception that names it.
#pragma once

#include <kmlip/torch/aev.hpp>
#include <kmlip/torch/build_info.hpp>
#include <kmlip/torch/env_mat.hpp>
#include <kmlip/torch/equivariant.hpp>
#include <kmlip/torch/interaction.hpp>
#include <kmlip/torch/message_passing.hpp>
#include <kmlip/torch/neighbors.hpp>
#include <kmlip/torch/pairs.hpp>
#include <kmlip/torch/potential.hpp>
#include <kmlip/torch/segments.hpp>
