"""Assigning pieces to batch slots: endlessly for training, and once each for scoring.

A *batch slot* is one row of the encoder's recurrent state. It runs through one piece over as many
batches as that takes, and then starts another.
"""

import heapq
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from ..arrays import Array
from ..corpus.corpus import CorpusEntry
from ..tokenization.augmentation import Augmentation
from ..tokenization.tokenizer import TokenSequence
from .architecture import Architecture
from .batch import Batch, BatchBuilder, Segment

MAX_SCORING_SLOTS = 32

# The keys of `TrainingBatchStream.get_state` in checkpoints: for the slots' positions, token
# histories and feature states.
STREAM_STATE_KEYS = ("places", "histories", "arrangements")

_EXAMPLE_SEED_TAG = 1  # ends an example's seed, so that it never equals an epoch's


@lru_cache(maxsize=2)  # around an epoch boundary, slots are in two epochs
def _compute_epoch_order(seed: int, epoch: int, entry_count: int) -> Array:
    """Return the shuffled indices of the corpus entries, in the order that `epoch` uses them."""
    return np.random.default_rng([seed, epoch]).permutation(entry_count)


class TrainingBatchStream:
    """An endless sequence of training batches, each with `window_steps` steps in every slot.

    An *example* is one augmented copy of a corpus entry. Examples are numbered in the order in
    which slots start them, and example n depends only on `seed` and n. Entries are shuffled in
    each epoch or, if their weights differ, sampled in proportion to their weights.
    """

    def __init__(
        self,
        architecture: Architecture,
        entries: Sequence[CorpusEntry],
        slot_count: int,
        window_steps: int,
        augmentation: Augmentation,
        seed: int,
    ) -> None:
        self._batch_builder = BatchBuilder(architecture, slot_count)
        self._tokenizer = architecture.tokenizer
        self._entries = entries
        self._window_steps = window_steps
        self._augmentation = augmentation
        self._seed = seed
        weights = [entry.weight for entry in entries]
        self._cumulative_weights = np.cumsum(weights) if min(weights) < max(weights) else None
        # For each slot: its example's number, and its next step in that example.
        self._positions = np.array([(slot, 0) for slot in range(slot_count)], np.int64)
        self._active_examples: dict[int, TokenSequence] = {}

    def get_state(self) -> dict[str, Array]:
        """Return views of the arrays that determine all later batches, each with a slot axis first.

        Writing an earlier copy of them into the views moves the stream back to that point.
        """
        arrays = (
            self._positions,
            self._batch_builder.histories.view(np.uint8),
            self._batch_builder.feature_states.view(np.uint8),
        )
        return dict(zip(STREAM_STATE_KEYS, arrays, strict=True))

    def _load_example(self, example_number: int) -> TokenSequence:
        """Choose, augment and tokenize the corpus entry for training example `example_number`.

        The result depends only on the seed and `example_number`. Entries are shuffled in each epoch
        or, if their weights differ, sampled in proportion to their weights.
        """
        entry_count = len(self._entries)
        epoch, index_in_epoch = divmod(example_number, entry_count)
        rng = np.random.default_rng([self._seed, epoch, index_in_epoch, _EXAMPLE_SEED_TAG])
        if self._cumulative_weights is None:
            entry_index = _compute_epoch_order(self._seed, epoch, entry_count)[index_in_epoch]
        else:
            total_weight = self._cumulative_weights[-1]
            entry_index = self._cumulative_weights.searchsorted(rng.random() * total_weight)
        score = self._entries[entry_index].load_score()
        return self._augmentation.sample_example(score, self._tokenizer, rng)

    def build_next_batch(self) -> Batch:
        """Return a batch of every slot's next `window_steps` time steps, and advance the slots.

        A slot is one row of the encoder's state. When its example (an augmented piece) ends, it
        continues with the next unused example number.
        """
        segments = []
        positions = self._positions.tolist()
        newest_example_number = max(example_number for example_number, _ in positions)
        for slot, (example_number, step) in enumerate(positions):
            remaining_steps = self._window_steps
            while remaining_steps:
                if example_number not in self._active_examples:
                    self._active_examples[example_number] = self._load_example(example_number)
                tokens = self._active_examples[example_number]
                stop = min(step + remaining_steps, tokens.step_count)
                segments.append(Segment(slot, tokens, step, stop))
                remaining_steps -= stop - step
                step = stop
                if step == tokens.step_count:
                    del self._active_examples[example_number]
                    newest_example_number += 1
                    example_number = newest_example_number
                    step = 0
            self._positions[slot] = example_number, step
        return self._batch_builder.build_batch(segments)


def _assign_pieces_to_slots(step_counts: Sequence[int]) -> list[list[int]]:
    """Return a stack of piece indices for each slot, with the slots' total steps balanced.

    Each piece, from the longest down, goes to the slot with the fewest steps so far, and is popped
    after that slot's earlier pieces. Slots are sorted by decreasing total, as packing requires.

    `step_counts` has each piece's length in time steps. A slot is one row of the encoder's state,
    which runs through its pieces one after another.
    """
    # More slots than this could not finish any sooner than the longest piece does.
    useful_slot_count = -(-sum(step_counts) // max(step_counts))
    slot_count = min(len(step_counts), MAX_SCORING_SLOTS, useful_slot_count)
    heap: list[tuple[int, list[int]]] = [(0, []) for _ in range(slot_count)]
    for piece_index in sorted(range(len(step_counts)), key=lambda index: -step_counts[index]):
        total_steps, stack = heap[0]
        heapq.heapreplace(heap, (total_steps + step_counts[piece_index], [piece_index, *stack]))
    return [stack for _, stack in sorted(heap, reverse=True)]


def schedule_scoring_segments(
    pieces: Sequence[TokenSequence], steps_per_batch: int
) -> Iterator[tuple[list[int], list[Segment]]]:
    """Yield (piece_indices, segments) for successive batches that cover every piece exactly once.

    `piece_indices` has each segment's index in `pieces`. A batch has about `steps_per_batch`
    steps, and at least one in each active slot. The first batch uses every slot, and slots finish
    from the last to the first.

    A slot is one row of the encoder's state, and a segment is a range of one piece's time steps.
    """
    stacks = _assign_pieces_to_slots([piece.step_count for piece in pieces])
    next_steps = [0] * len(stacks)
    while stacks[0]:
        piece_indices = []
        segments = []
        active_slot_count = sum(1 for stack in stacks if stack)
        window_steps = max(steps_per_batch // active_slot_count, 1)
        for slot, stack in enumerate(stacks):
            remaining_steps = window_steps
            while remaining_steps and stack:
                piece_index = stack[-1]
                tokens = pieces[piece_index]
                start = next_steps[slot]
                stop = min(start + remaining_steps, tokens.step_count)
                piece_indices.append(piece_index)
                segments.append(Segment(slot, tokens, start, stop))
                remaining_steps -= stop - start
                next_steps[slot] = stop
                if stop == tokens.step_count:
                    stack.pop()
                    next_steps[slot] = 0
        yield piece_indices, segments
