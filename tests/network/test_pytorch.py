"""The whole network, with the benchmarks' PyTorch implementation as an oracle."""

import numpy as np
import pytest

from dtrunp.network.batch import BatchBuilder, Segment

from ..support.builders import make_random_network, make_random_score, make_tiny_architecture

pytest.importorskip("torch", reason="needs PyTorch: install the bench extra")


@pytest.mark.parametrize(
    ("tokenizer_name", "cell", "onset_unit_ticks", "part_count"),
    [("parts", "dtru", 72, 3), ("paper", "lstm", 12, 1), ("default", "gru", 12, 1)],
)
def test_loss_matches_pytorch_peer(tokenizer_name, cell, onset_unit_ticks, part_count):
    from ..bench.peer import Peer, list_styles

    slot_count = 3
    rng = np.random.default_rng(0)
    architecture = make_tiny_architecture(tokenizer_name, cell)
    segments = []
    for slot in range(slot_count):
        score = make_random_score(rng, 30, onset_unit_ticks, part_count)
        segments.append(Segment(slot, architecture.tokenizer.encode(score), start=0, stop=9))
    batch = BatchBuilder(architecture, slot_count).build_batch(segments)
    network = make_random_network(architecture)
    state = network.encoder.create_state(network.backend, slot_count)
    loss = network.compute_gradient(batch, state, 1.0).sum()
    for styles in list_styles(cell, include_compiled=False):
        peer = Peer(architecture, network.copy_weights(), styles)
        peer_loss, _ = peer(peer.prepare_batch(batch))
        assert peer_loss.item() == pytest.approx(loss, rel=1e-5)
