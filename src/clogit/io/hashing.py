"""A hash table that numbers a long column's distinct texts. It asks for memory ahead, which the libraries' do not."""

import ctypes
from typing import Any, NamedTuple

import numpy as np
from numba import types, uintp
from numpy.typing import NDArray

from clogit.arrays import Codes, Ints
from clogit.engine.jit import intrinsic, kernel_always_compiled, step
from clogit.engine.kernels.memory import prefetch

Bytes = NDArray[np.uint8]

WORD = 8  # bytes
PAIR = 2 * WORD
BATCH = 64  # rows whose slots are on their way from memory together
CACHED_KEYS = 10_000  # so few stay near the processor unasked
GOLDEN = 0x9E3779B97F4A7C15 - 2**64  # 2^64 over the golden ratio, the multiplier of Knuth's Fibonacci hashing
MASKS = np.array([2 ** (8 * length) - 1 for length in range(WORD)] + [-1])


class Work(NamedTuple):
    """The kernel's memory.

    Attributes:
        slots: Zeros, more than there are rows. A slot in use holds one more than a code.
        keys: The key of each code, with room for a key a row.
        homes: (batch,) the slot at which each search starts.
        firsts: (rows,) the first row of each code.
        codes: (rows,) each row's code.
    """

    slots: Codes
    keys: Ints
    homes: Ints
    firsts: Codes
    codes: Codes


@intrinsic(lambda address: np.int64(ctypes.c_int64.from_address(int(address)).value))
def _load_word(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.inttoptr(args[0], args[0].type.as_pointer()), align=1)

    return types.int64(types.int64), generate


@step
def _word_at(data: Bytes, start: int, length: int) -> int:
    """The first eight of `length` bytes, or all of them, with the first lowest. Nothing past the buffer is touched."""
    within = min(start, len(data) - WORD)
    word: int = _load_word(data.ctypes.data + within) >> (8 * (start - within) & 63)
    return word & MASKS[uintp(max(0, min(length, WORD)))]  # type: ignore[no-any-return]


@step
def _make_key(data: Bytes, start: int, length: int, keys: Ints, place: int, pairs: int) -> int:
    """Write a text's key from `place` on. Gives a hash, in which every bit of the key bears on the high ones."""
    mixed, pair = 0, 0
    while True:  # not `range`, which LLVM would vectorise at a loss
        low = _word_at(data, start + PAIR * pair, length - PAIR * pair)
        high = _word_at(data, start + PAIR * pair + WORD, length - PAIR * pair - WORD)
        high |= (pair == pairs - 1) * length << 56
        keys[uintp(place + 2 * pair)], keys[uintp(place + 2 * pair + 1)] = low, high
        mixed = (mixed ^ low) * GOLDEN + high
        mixed = (mixed ^ (mixed >> 32 & 2**32 - 1)) * GOLDEN
        pair += 1
        if pair == pairs:
            return mixed


@step
def _are_same(keys: Ints, one: int, other: int, pairs: int) -> bool:
    for word in range(0, 2 * pairs, 2):
        low = keys[uintp(one + word)] ^ keys[uintp(other + word)]
        if low | keys[uintp(one + word + 1)] ^ keys[uintp(other + word + 1)]:
            return False
    return True


@kernel_always_compiled
def number_texts(data: Bytes, offsets: Ints, pairs: int, bits: int, work: Work) -> int:
    """Number the texts in order of first appearance, by linear probing, and give their count.

    A text's key is `pairs` pairs of words: its bytes, then zeros, and its length in the last byte. So equal keys are
    equal texts.

    Args:
        data: The texts' bytes, and at least eight.
        offsets: (rows + 1,) where each starts.
        pairs: Enough for the longest text and one more byte.
        bits: The logarithm of the number of slots.
        work: The table and the results.
    """
    slots, keys, homes, firsts, codes = work
    count, last, width = 0, len(slots) - 1, 2 * pairs
    for top in range(0, len(codes), BATCH):
        rows = min(BATCH, len(codes) - top)
        batch = count * width  # its keys follow those of the codes, and the new ones are moved up
        for k in range(rows):
            start, stop = offsets[uintp(top + k)], offsets[uintp(top + k + 1)]
            homes[k] = _make_key(data, start, stop - start, keys, batch + k * width, pairs) >> 64 - bits & last
            prefetch(slots.ctypes.data, 4 * homes[k])
        for k in range(rows if count > CACHED_KEYS else 0):
            prefetch(keys.ctypes.data, WORD * width * (slots[uintp(homes[k])] - 1))
        for k in range(rows):
            slot, key = uintp(homes[k]), batch + k * width
            while slots[slot] and not _are_same(keys, key, (slots[slot] - 1) * width, pairs):
                slot = (slot + uintp(1)) & uintp(last)
            if not slots[slot]:
                for word in range(0, width, 2):
                    keys[uintp(count * width + word)] = keys[uintp(key + word)]
                    keys[uintp(count * width + word + 1)] = keys[uintp(key + word + 1)]
                firsts[uintp(count)] = top + k
                count += 1
                slots[slot] = count
            codes[uintp(top + k)] = slots[slot] - 1
    return count


def numbered(data: Bytes, offsets: Ints, longest: int) -> tuple[Codes, Codes]:
    """Each text's code, and the first row of each code. No text may be over 127 bytes."""
    rows, pairs = len(offsets) - 1, longest // PAIR + 1
    bits = (rows + rows // 2).bit_length()  # so that a third of the slots or more stay empty
    slots, keys = np.zeros(1 << bits, np.int32), np.empty(2 * pairs * rows, np.int64)
    work = Work(slots, keys, np.empty(BATCH, np.int64), np.empty(rows, np.int32), np.empty(rows, np.int32))
    data.flags.writeable = offsets.flags.writeable = False  # Numba would compile once for each kind
    return work.codes, work.firsts[: number_texts(data, offsets, pairs, bits, work)]
