"""A list of steps that is repeated in compiled code, which returns to Python only for the lines that need it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .decorators import Array, inline
from .hooks import IS_INTERPRETED
from .intrinsics import words_at
from .steps import DONE, call_entry, check_bounds, step
from .threads import SERIAL, Threads, parallel_for

# A program's code starts with these cells, and then has three for each line. A Python function's entry is 0.
PLACE, TIMES_LEFT, ENDING, N_LINES, HEADER = range(5)
ENTRY, FRAME, INDEX, LINE_SIZE = range(4)


def _go_on(index: int) -> None:
    """A pause without a handler only lets Python hear Ctrl-C."""


class Line(NamedTuple):
    call: Callable[[int], Any]  # a `BoundStep`, or a Python function of the index that returns nothing
    argument: int = 0  # the index
    on_pause: Callable[[int], None] = _go_on


@inline
def _count_cells(address: int) -> int:
    return HEADER + LINE_SIZE * words_at(address, HEADER)[N_LINES]


@inline
def _resume(number: int, worker: int, addresses: Array) -> None:
    """Run a program to its end, to a Python line, or to a step that pauses."""
    code = words_at(addresses[number], _count_cells(addresses[number]))
    place, times_left, ending = code[PLACE], code[TIMES_LEFT], DONE
    while times_left and code[HEADER + place * LINE_SIZE + ENTRY]:
        line = code[HEADER + place * LINE_SIZE :]
        ending = call_entry(line[ENTRY], line[FRAME], line[INDEX])
        if ending != DONE:
            break
        place += 1
        if place == code[N_LINES]:
            place = 0
            times_left -= 1
    code[PLACE], code[TIMES_LEFT], code[ENDING] = place, times_left, ending


@step
def _resume_all(index: int, threads: Threads, addresses: Array) -> None:
    parallel_for(threads, len(addresses), _resume, (addresses,))


class Program:
    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines = lines
        cells = [(getattr(line.call, "entry", 0), getattr(line.call, "frame", 0), line.argument) for line in lines]
        self.code = np.array([0, 0, DONE, len(lines), *(cell for line in cells for cell in line)], np.int64)
        self.address = self.code.__array_interface__["data"][0]
        self.is_compiled = all(entry for entry, _, _ in cells)

    def attend(self) -> bool:
        """Do what the compiled code stopped for. Returns whether anything is left to run."""
        code = self.code
        while code[TIMES_LEFT]:
            check_bounds(code[ENDING])
            call, index, on_pause = self.lines[code[PLACE]]
            if getattr(call, "entry", 0):
                if code[ENDING] != DONE:
                    on_pause(index)
                return True
            while call(index):
                on_pause(index)
            code[PLACE] = (code[PLACE] + 1) % len(self.lines)
            code[TIMES_LEFT] -= code[PLACE] == 0
        return False


class Runner:
    """Runs programs side by side, a thread to each. Their Python lines all run on the calling thread."""

    def __init__(self, programs: Sequence[Program], threads: Threads = SERIAL) -> None:
        self.programs = programs
        self.resume = _resume_all.bind(threads, np.array([program.address for program in programs], np.int64))

    def run(self, n_times: int) -> None:
        for program in self.programs:
            program.code[:N_LINES] = 0, n_times, DONE
        while sum(program.attend() for program in self.programs):
            self.resume()


def run_once(lines: Sequence[Line]) -> None:
    for call, index, on_pause in lines:
        while call(index):
            on_pause(index)


@inline
def _run_for_index(index: int, worker: int, addresses: Array, endings: Array) -> None:
    code = words_at(addresses[worker], _count_cells(addresses[worker]))
    ending = DONE
    for line in range(HEADER, len(code), LINE_SIZE):
        if ending == DONE:
            ending = call_entry(code[line + ENTRY], code[line + FRAME], index)
    endings[index] = ending


@step
def _run_for_each(index: int, threads: Threads, addresses: Array, endings: Array) -> bool:
    parallel_for(threads, len(endings), _run_for_index, (addresses, endings))
    n_unfinished = 0
    for ending in endings:
        n_unfinished += ending != DONE
    return n_unfinished > 0


def for_each_index(threads: Threads, programs: Sequence[Program], count: int, fail: Callable[[], None]) -> Line:
    """A line that deals the indices below `count` to the threads, each of which runs its own compiled program.

    Those may pause only to give up, and `fail` must then raise.
    """
    assert not IS_INTERPRETED and len(programs) == threads.n_threads and all(x.is_compiled for x in programs)
    endings = np.zeros(count, np.int64)
    bound = _run_for_each.bind(threads, np.array([x.address for x in programs], np.int64), endings)

    def on_pause(index: int, owners: Sequence[Program] = programs) -> None:  # The default keeps the programs alive.
        check_bounds(endings.max())
        fail()

    return Line(bound, 0, on_pause)
