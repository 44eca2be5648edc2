"""The three sums by kmlip and in plain float64 torch."""

import torch

import kmlip

SUMS = ("envsum", "sensesum", "featsum")


def inputs_of(name, arrays):
    return [array for result, array in zip(SUMS, arrays, strict=True) if result != name]


def our_sums(arrays, *index):
    return [getattr(kmlip, name)(*inputs_of(name, arrays), *index) for name in SUMS]


def plain_sums(arrays, first, second):
    env, sense, features = (array.double().cpu() for array in arrays)
    first, second = first.cpu(), second.cpu()
    return [
        torch.zeros_like(env).index_add(0, first, sense[:, :, None] * features[second, None, :]),
        (env[first] * features[second, None, :]).sum(2),
        torch.zeros_like(features).index_add(0, second, (env[first] * sense[:, :, None]).sum(1)),
    ]
