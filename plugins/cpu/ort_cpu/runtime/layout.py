"""The memory that Python and the generated scheduler share."""

# Words of the state that a pool shares. What different threads write lies 128 bytes apart.
LINE = 16
BUSY, DONE, STATUS, SIZE, TICKETS = 0, LINE, LINE + 1, 2 * LINE, 3 * LINE
SHARERS, JOB = 1, 2  # after each thread's ticket, so that one transfer between cores brings all

# The first arrays of the tuple that `Runner` is given. Inputs and outputs follow.
TABLE, SLOTS, ARENA, POOL, FIRST_OPERAND = range(5)
# A table has a header, and then for each step its kernel, its argument count and its arguments.
# Each argument is three words: an array's position or -1, a slot and a number, to be summed.
# The first two arguments are the step's items and cycles, and the kernel gets the rest.
# The header has the position of the table's end and the slot of one thread's scratch size.
HEADER, STEP_HEADER = 2, 2
# An arena starts with each thread's scratch memory, and then the running step's arguments.
MAX_ARGUMENTS = 256  # arrays, of a region that a `LoopDriver` runs
SHARED_CYCLES = 3000  # below this, a step is not worth sharing

BAD_INDEX = 1  # what a kernel returns instead of 0, to fail the run

# `LoopDriver` has a cell of these words for each array. After an iteration a cell takes the address
# of its source cell, plus its stride, with the bits of its toggle flipped.
ADDRESS, SOURCE, STRIDE, TOGGLE = range(4)
