"""`runs/`: each member's training curves, as a TensorBoard run and as a text log."""

import time
from pathlib import Path

import pandas as pd

from subpheno.data import SYNTHETIC
from subpheno.method.members import History
from subpheno.store.files import atomic_path, write_bytes


def write_run(folder: Path, hidden_dim: int, history: History, synthetic: bool) -> None:
    """Write the curves of one member."""
    events, text_log = _paths(folder, hidden_dim)
    _write_events(events, history)
    title = f"Hidden dimension {hidden_dim}."
    if synthetic:
        title += f" {SYNTHETIC}."
    table = pd.DataFrame(history).to_string(index=False, float_format="%.4f")
    write_bytes(text_log, f"{title}\n{table}\n".encode())


def remove_run(folder: Path, hidden_dim: int) -> None:
    """Delete the curves of one member."""
    for path in _paths(folder, hidden_dim):
        path.unlink(missing_ok=True)


def _paths(folder: Path, hidden_dim: int) -> tuple[Path, Path]:
    name = f"rep_{hidden_dim}"
    return folder / name / "events.out.tfevents.0", folder / f"{name}.log"


def _write_events(path: Path, history: History) -> None:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    events = [Event(wall_time=time.time(), file_version="brain.Event:2")]
    for row in history:
        values = [Summary.Value(tag=tag, simple_value=row[tag]) for tag in row if tag != "epoch"]
        summary = Summary(value=values)
        events.append(Event(wall_time=time.time(), step=row["epoch"], summary=summary))
    with atomic_path(path) as partial, partial.open("wb") as file:
        writer = RecordWriter(file)
        for event in events:
            writer.write(event.SerializeToString())
