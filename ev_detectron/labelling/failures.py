"""The errors that fail one image, after which the run goes on."""

from pathlib import Path

import torch

from ..errors import InputError

# PyTorch's CPU allocator, C++, libc, CUDA, cuDNN, cuBLAS and OpenCV say it only in their messages.
_OUT_OF_MEMORY = (
    "defaultcpuallocator",
    "bad_alloc",
    "cannot allocate memory",
    "out of memory",
    "alloc_failed",
    "insufficient memory",
)


class WrongPhoto(InputError):
    """An image does not fit its clicks or its correction."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether `error` says that the host or the GPU has run out of memory."""
    if isinstance(error, InputError):
        # Its message holds the user's file names. Reading an image wraps every other error in one.
        return is_out_of_memory(error.__context__)
    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError):
        return True
    return any(words in str(error).lower() for words in _OUT_OF_MEMORY)


def failure_of(path: Path | str, error: Exception) -> str:
    """A message that names the image. Raises `error` again unless it concerns that image alone."""
    if is_out_of_memory(error):
        return f"Ran out of memory on the image {path}."
    if isinstance(error, InputError):
        return str(error)
    raise error
