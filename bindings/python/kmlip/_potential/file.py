"""The evaluator's safetensors file, which docs/model-file.md specifies.

<kmlip/potential/file.hpp> is the reader for C++. This one is apart from it, so that building the package needs no JSON
library.
"""

import json
import math
import os
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

from kmlip._base.storage import AnyPath, write_whole

FORMAT, VERSION = "kmlip.Potential", 1

_DTYPES = {"F32": torch.float32, "F64": torch.float64}
_MOST_HEADER_BYTES = 100_000_000  # The limit of the safetensors format.


class Contents(NamedTuple):
    metadata: dict[str, str]
    arrays: dict[str, Tensor]


def write_contents(path: AnyPath, contents: Contents) -> None:
    names = {dtype: name for name, dtype in _DTYPES.items()}
    header: dict[str, Any] = {"__metadata__": contents.metadata}
    data = bytearray()
    # The wider dtype comes first, so that every array is aligned.
    for name, array in sorted(contents.arrays.items(), key=lambda item: -item[1].element_size()):
        part = bytearray(array.nbytes)
        torch.frombuffer(part, dtype=array.dtype).copy_(array.flatten())
        offsets = [len(data), len(data) + len(part)]
        header[name] = {"dtype": names[array.dtype], "shape": list(array.shape), "data_offsets": offsets}
        data += part
    header["checksum"] = {"dtype": "U32", "shape": [1], "data_offsets": [len(data), len(data) + 4]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    checked = len(text).to_bytes(8, "little") + text + data
    write_whole(path, checked + zlib.crc32(checked).to_bytes(4, "little"))


def read_contents(path: AnyPath) -> Contents:
    """Raises ValueError, with the file's name, if it is foreign, damaged or of a later version."""
    foreign = ValueError(f"{path} is not a model from `kmlip export`, or it is damaged")
    with Path(path).open("rb") as file:
        try:
            header = _header_of(file)
            json.dumps(header, ensure_ascii=False).encode()  # JSON can spell half a character, which no text holds.
            metadata = header.pop("__metadata__")
            kind, version = metadata["format"], metadata["version"]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise foreign from None
        if kind != FORMAT or not all(isinstance(text, str) for text in metadata.values()):
            raise foreign
        if version != str(VERSION):
            raise ValueError(
                f"{path} has format {version}, and this kmlip reads up to format {VERSION}. Upgrade kmlip."
            )
        start = file.tell()
        file.seek(0)
        whole = memoryview(bytearray(file.read()))
    if zlib.crc32(whole[:-4]) != int.from_bytes(whole[-4:], "little"):
        raise ValueError(f"{path} is damaged: it does not match its checksum")
    header.pop("checksum", None)
    try:
        arrays = {name: _array_in(whole[start:-4], entry) for name, entry in header.items()}
    except (ValueError, LookupError, TypeError):
        raise foreign from None
    if sum(array.nbytes for array in arrays.values()) > len(whole):  # Arrays that overlap could fill any memory.
        raise foreign
    return Contents(metadata, arrays)


def _header_of(file: IO[bytes]) -> Any:
    size = int.from_bytes(file.read(8), "little")
    if size > min(os.fstat(file.fileno()).st_size - 12, _MOST_HEADER_BYTES):
        raise ValueError("the header does not fit the file")
    return json.loads(file.read(size).decode())


def _array_in(data: memoryview, entry: Any) -> Tensor:
    dtype, shape, (begin, end) = _DTYPES[entry["dtype"]], entry["shape"], entry["data_offsets"]
    if not all(type(size) is int and 0 <= size <= len(data) for size in (*shape, begin, end)) or len(shape) > 8:
        raise ValueError("a size is out of range")
    if math.prod(shape) * dtype.itemsize != end - begin or begin % dtype.itemsize:
        raise ValueError("the shape does not fit the offsets")
    return torch.frombuffer(data[begin:end], dtype=dtype).view(tuple(shape))
