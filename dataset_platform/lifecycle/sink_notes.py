"""What an erasure means for the tables that datasets were pushed to."""

from collections.abc import Iterable, Iterator

from dataset_platform.config.project import Declaration


def sink_notes(datasets: Iterable[Declaration]) -> Iterator[str]:
    for dataset in datasets:
        for name, sink in dataset.config.sinks.items():
            table = f"table {sink.table or dataset.id} of connection {sink.connection}"
            command = f"dsp push {dataset.id} {name}"
            if sink.mode == "replace":
                yield f"Not reached yet: {table}, which loses the rows at its next push: {command}"
            elif sink.mode == "update":
                yield f"Not reached: {table}, from which sink {name} never deletes. Erase there too."
            else:
                yield (
                    f"Not reached yet: {table}. Its next push takes the rows out if that loses no others, "
                    f"and else says that they stay: {command}"
                )
