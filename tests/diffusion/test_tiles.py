from itertools import pairwise
from types import SimpleNamespace

import torch
from hypothesis import given
from hypothesis import strategies as st

from videocontrolnet.diffusion.sampler import keyed_noise
from videocontrolnet.diffusion.tiles import cover, tiled


@given(st.integers(1, 600), st.integers(1, 200), st.booleans())
def test_spans_cover_the_length_and_overlap_by_a_quarter(length, side, snug):
    spans = cover(length, side, snug)
    (size,) = {span.stop - span.start for span in spans}
    assert size <= side if snug else size == min(side, length)
    assert (spans[0].start, spans[-1].stop) == (0, length)
    assert all(a.stop - b.start >= side // 4 for a, b in pairwise(spans))


def test_each_tile_is_predicted_with_its_own_part_of_the_controls():
    def bind(controls):
        assert controls["depth"].shape[-2:] == (16, 24)
        return lambda noisy, step: noisy + controls["depth"][..., ::4, ::4]

    depth, noisy = keyed_noise((1, 3, 44, 68), 0), keyed_noise((1, 3, 11, 17), 1)
    predict = tiled(SimpleNamespace(bind=bind), {"depth": depth}, (24, 16), 4)
    torch.testing.assert_close(predict(noisy, None), noisy + depth[..., ::4, ::4])
