import numpy as np
import pytest
from scipy import ndimage

from lfd.sprites.model import (
    BOTTOM,
    COLOR,
    EMPTY,
    FILL,
    KIND,
    LEFT,
    MOVE_X,
    MOVE_Y,
    NEW,
    PIECE,
    STILL,
    TRACKED,
    USUAL_SIZE,
    SpriteModel,
)
from lfd.sprites.tokens import TRAIT_STARTS, find, step, tokens

MODEL = SpriteModel(backdrop=0)
BOX = slice(COLOR, BOTTOM + 1)


def screen(*boxes):
    """Each box is a colour, and its left, right, top and bottom."""
    pixels = np.zeros((210, 160), np.uint8)
    for color, left, right, top, bottom in boxes:
        pixels[top:bottom, left:right] = 2 * color
    return pixels


def favouring(color):
    scores = np.zeros(TRAIT_STARTS[-1])
    scores[color] = 1
    return SpriteModel(backdrop=0, avatar=tuple(scores))


@pytest.mark.parametrize("seed", range(20))
def test_sprites_are_scipys_components_and_pieces_tile_the_large_ones(seed):
    random = np.random.default_rng(seed)
    corners = random.integers([1, 0, 0, 1, 1], [4, 150, 200, 14, 18], (90, 5))
    pixels = screen(*((c, x, x + w, y, y + h) for c, x, y, w, h in corners))
    small, large = [], np.zeros_like(pixels)
    for color in range(4):
        labels, _ = ndimage.label(pixels == 2 * color, np.ones((3, 3)))
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), start=1):
            own = labels[rows, columns] == label
            if own.shape[1] <= 24 and own.shape[0] <= 32:
                fill = 255 * own.sum() // own.size
                small.append([color, columns.start, columns.stop, rows.start, rows.stop, fill])
            else:
                large[labels == label] = 2 * color
    found = find(pixels, 0, USUAL_SIZE)
    assert sorted(found[found[:, KIND] == NEW, COLOR : FILL + 1].tolist()) == sorted(small)
    assert np.array_equal(screen(*found[found[:, KIND] == PIECE, BOX].tolist()), large)


def test_noise_gives_a_bounded_number_of_sprites():
    noise = np.random.default_rng(0).integers(256, size=(250, 160), dtype=np.uint8)
    sprites = step(noise[::-1].copy(), noise, None, MODEL)
    assert len(sprites) <= 2048
    assert tokens(sprites, favouring(3))[:, KIND].all()


def test_a_move_is_from_the_likest_sprite_of_the_step_before():
    earlier = step(None, screen((5, 10, 14, 50, 54), (5, 20, 30, 50, 60)), None, MODEL)
    now = step(None, screen((5, 17, 21, 48, 52), (6, 90, 92, 9, 11)), earlier, MODEL)
    new, moved = now.astype(int)
    assert (moved[KIND], moved[MOVE_X] - STILL, moved[MOVE_Y] - STILL) == (TRACKED, 14, -4)
    assert (new[KIND], new[MOVE_X], new[MOVE_Y]) == (NEW, STILL, STILL)


def test_a_sprite_that_flickers_out_is_kept_but_one_that_moves_is_not_doubled():
    before, after = screen((5, 10, 14, 50, 54), (6, 80, 84, 50, 54)), screen((5, 12, 16, 50, 54))
    assert step(before, after, None, MODEL)[:, [COLOR, LEFT]].tolist() == [[5, 12], [6, 80]]


def test_the_avatar_comes_first_and_a_crowd_does_not_hide_a_rare_sprite():
    dots = [(7, x, x + 2, y, y + 2) for x in range(40, 120, 6) for y in range(60, 140, 6)]
    sprites = step(None, screen(*dots, (9, 77, 81, 99, 101), (3, 0, 4, 200, 208)), None, MODEL)
    seen = tokens(sprites, favouring(9))
    assert seen[0, BOX].tolist() == [9, 77, 81, 99, 101]
    assert sorted(seen[1:, COLOR]) == [3, *[7] * 62]
    assert seen[1, BOX].tolist() in (
        [7, 76, 78, 96, 98],
        [7, 76, 78, 102, 104],
        [7, 82, 84, 96, 98],
    )


def test_without_an_avatar_the_middle_of_the_screen_stands_in():
    seen = tokens(step(None, screen((5, 10, 14, 50, 54)), None, MODEL), MODEL)
    assert seen[:2, BOX].tolist() == [[0, 80, 80, 105, 105], [5, 10, 14, 50, 54]]
    assert set(seen[2:].ravel()) == {EMPTY}
