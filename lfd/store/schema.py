"""The stored dataset format, and how an Episode becomes its rows."""

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa

from lfd.episode import LOST, Episode

FORMAT_VERSION = 3
"""2 adds a mode and a difficulty, and 3 full screens. A dataset gets the lowest that it needs."""
MANIFEST = "manifest.json"
EPISODES = "episodes.parquet"
FULL_SCREENS = "screens"
"""The group of a frames file that holds full screens, by episode number."""

STEP_SCHEMA = pa.schema(
    {
        "episode": pa.int32(),
        "step": pa.int32(),
        "action": pa.int8(),
        "reward": pa.float32(),
        "frames": pa.int16(),
        "lives": pa.int16(),
        "terminated": pa.bool_(),
        "truncated": pa.bool_(),
        "gaze_x": pa.float32(),
        "gaze_y": pa.float32(),
        "actor": pa.string(),
    }
)

EPISODE_SCHEMA = pa.schema(
    {
        "episode": pa.int32(),
        "source": pa.string(),
        "name": pa.string(),
        "shard": pa.int32(),
        "steps": pa.int64(),
        "frames": pa.int64(),
        "score": pa.float64(),
        "terminated": pa.bool_(),
        "replayable": pa.bool_(),
        "frame_skip": pa.int16(),
        "pooling": pa.string(),
        "final_screen": pa.bool_(),
        "continued": pa.bool_(),
        "clipped_rewards": pa.bool_(),
        "subject": pa.string(),
        "chain": pa.string(),
        "rewinds": pa.int32(),
        "agent_frames": pa.int64(),
        "ram_write_frame": pa.int32(),
        "ram_write": pa.string(),
        "digest": pa.string(),
        "episodic_life": pa.bool_(),
        "full_screens": pa.bool_(),
        "collected_frames": pa.int64(),
        "simulated_frames": pa.int64(),
        "player_ledger": pa.string(),
        "import_number": pa.int32(),
    }
)


def step_table(episode: Episode) -> pa.Table:
    """The episode's steps. Its number stays 0 until it is packed into a shard."""
    steps = len(episode.actions)
    last = np.arange(steps) == steps - 1
    gaze = np.full((steps, 2), np.nan) if episode.gaze is None else episode.gaze
    actors = episode.actors
    columns = {
        "episode": np.zeros(steps, np.int32),
        "step": np.arange(steps),
        "action": pa.array(episode.actions, mask=episode.actions == LOST),
        "reward": episode.rewards.astype(np.float32) + np.float32(0),  # no negative zeros
        "frames": np.full(steps, episode.frame_skip) if episode.frames is None else episode.frames,
        "lives": pa.nulls(steps) if episode.lives is None else episode.lives,
        "terminated": last & episode.terminated,
        "truncated": last & (not episode.terminated),
        "gaze_x": pa.array(gaze[:, 0].astype(np.float32), from_pandas=True),
        "gaze_y": pa.array(gaze[:, 1].astype(np.float32), from_pandas=True),
        "actor": actors.tolist() if isinstance(actors, np.ndarray) else [actors] * steps,
    }
    return pa.table(columns).cast(STEP_SCHEMA)


def episode_row(episode: Episode, steps: pa.Table, source: str) -> dict[str, Any]:
    """The episode's row, but for its number and its shard. Its switches go to the manifest."""
    frames, actors = steps["frames"].to_numpy(), steps["actor"].to_numpy(zero_copy_only=False)
    # The digest covers what happened, and not what the episode is called or who played it.
    digest = hashlib.sha256(f"{episode.game} {episode.pooling} {episode.screens.digest}".encode())
    for column in ("action", "reward", "frames", "terminated"):
        digest.update(
            steps[column].cast(pa.float64()).fill_null(LOST).to_numpy().astype("<f8").data
        )
    return {
        "source": source,
        "name": episode.name,
        "steps": len(steps),
        "frames": int(frames.sum()),
        "score": float(steps["reward"].to_numpy().sum(dtype=np.float64)),
        "terminated": bool(episode.terminated),
        "replayable": episode.replayable,
        "frame_skip": episode.frame_skip,
        "pooling": episode.pooling,
        "final_screen": episode.final_screen,
        "continued": episode.continued,
        "clipped_rewards": episode.clipped_rewards,
        "episodic_life": episode.episodic_life,
        "full_screens": episode.full_screens is not None,
        "subject": episode.subject,
        "chain": episode.chain,
        "rewinds": episode.rewinds,
        "agent_frames": None if episode.actors is None else int(frames[actors == "agent"].sum()),
        "ram_write_frame": episode.ram_write.frame if episode.ram_write else None,
        "ram_write": episode.ram_write.ram.hex() if episode.ram_write else None,
        "digest": digest.hexdigest(),
        "collected_frames": episode.collected_frames,
        "simulated_frames": episode.simulated_frames,
        "player_ledger": episode.player_ledger,
        "mode": episode.mode,
        "difficulty": episode.difficulty,
    }
