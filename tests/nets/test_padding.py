import pytest
import torch

from lfd.nets.encoders import PixelEncoder
from lfd.nets.padding import sparing_blanks
from lfd.nets.sprites import SpriteEncoder
from lfd.sprites.model import SpriteModel


@pytest.mark.parametrize("kind", ["nature", "strips", "tiny", "sprites"])
@torch.inference_mode()
def test_a_row_is_the_same_to_the_bit_whichever_others_are_blank(kind):
    torch.manual_seed(0)
    if kind == "sprites":
        encoder, shape = SpriteEncoder(SpriteModel(0), 1, 32, 0, True, 3).eval(), (1, 64, 10)
    else:
        encoder, shape = (
            PixelEncoder(kind, 4, 32, norm="batch", differences=True).eval(),
            (4, 84, 84),
        )
    full = torch.randint(256, (8, *shape), dtype=torch.uint8)
    expected, blank = encoder(full), encoder(torch.zeros_like(full))
    with sparing_blanks([encoder]):
        for count in range(9):
            live = torch.randperm(8) < count
            features = encoder(full * live[:, None, None, None])
            assert features[live].equal(expected[live])
            torch.testing.assert_close(features[~live], blank[~live])
    assert "maps" not in vars(encoder)
