"""Stored weights fit only the networks that made them. Add lines to the listing; change none."""

import json
from pathlib import Path
from zlib import crc32

from lfd.agents import AGENTS
from lfd.nets.bodies import BODIES
from tests.agents.made_up import BASELINES, HEADLINE, make

LISTING = Path(__file__).with_name("networks.json")


def shapes():
    shipped = {name: make(name, features=128) for name in AGENTS}
    agents = {name: make(name, **{"preset": "paper"}) for name in AGENTS}
    agents |= {f"{name} as shipped": shipped[name] for name in (*HEADLINE, *BASELINES)}
    agents |= {
        f"bc with {kind}": make("bc", encoder=kind, norm="batch", features=512) for kind in BODIES
    }
    return {
        name: crc32(str(sorted((k, *x.shape) for k, x in agent.state_dict().items())).encode())
        for name, agent in agents.items()
    }


def test_every_network_keeps_its_names_and_shapes():
    assert shapes() == json.loads(LISTING.read_text())
