"""The few `human-demo` recordings that stand for each game in tests."""

SOME = {
    "breakout": ["20181103_134759", "20181103_135200", "20181103_135347"],
    "montezuma_revenge": ["20200515_234320", "20200516_013859"],
    "ms_pacman": ["20181103_154850", "20181103_155012"],
    "pong": ["20181103_132900", "20181209_185758"],
    "qbert": ["20200921_003052", "20200921_004740"],
    "space_invaders": ["20181103_234437", "20181103_234550"],
}
INCOMPLETE = {"pong": ["20181103_132257"], "space_invaders": ["20181103_234822"]}


def link_some(root, game, dump):
    """Make `dump` a dump of just those, from the whole one in `root`."""
    for name in SOME[game] + INCOMPLETE.get(game, []):
        (folder,) = root.glob(f"*/data/*/{name}")
        link = dump / folder.relative_to(root)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(folder)
