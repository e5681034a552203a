"""Barely trained runs of each observation, for the tests of what plays them."""

import shutil

import lfd


def seeing(once, scripted, observation="sprites", agent="bc", **settings):
    """A run's folder, which tests share: copy it before writing to it."""

    def copy(out):  # what is made of the screens is cached beside the shards
        shutil.copytree(scripted, out)

    def train(out):
        small = {"steps": 2, "batch_size": 10, "members": 1, "tensorboard": False}
        small |= {"encoder": "tiny"} if observation in ("grey", "color") else {}
        lfd.train(agent, data, out=out, observation=observation, **small | settings)

    data = once("seen-data", copy)
    words = (f"{name}-{value}" for name, value in settings.items())
    return once("-".join(["seeing", observation, agent, *words]), train)
