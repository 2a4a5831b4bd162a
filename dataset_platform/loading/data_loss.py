"""What a load's options would remove that the YAML alone would not, so that people can be asked first."""

from dataset_platform.config.project import DatasetSpec
from dataset_platform.loading.request import LoadRequest, check_request, in_requested_mode
from dataset_platform.sources.files.source_file import DROPZONE
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted


def data_loss_warning(dataset: DatasetSpec, request: LoadRequest) -> str | None:
    replaces = request.mode == "replace" != dataset.config.mode
    keeps_rows = dataset.config.mode == "history" and (not dataset.config.is_derived or dataset.config.is_full_extract)
    if not (replaces or request.full) or keeps_rows:
        return None
    check_request(in_requested_mode(dataset, request), request)
    snapshot = Snapshot(dataset.table_folder)
    if not snapshot.row_count:
        return None
    if replaces:
        return f"--mode replace removes the {counted(snapshot.row_count, 'row')} that {dataset.id} has."
    if dataset.config.is_derived:
        from dataset_platform.sources.derived.upstream_status import UpstreamStatus

        loss = UpstreamStatus(dataset, snapshot).rebuild_loss
        return loss and f"--full removes rows from {dataset.id} that cannot be built again, since {loss}."
    given = int(snapshot.ledger.live_entries()["place"].fill_null(DROPZONE).eq(DROPZONE).sum())
    return f"--full removes the rows of {counted(given, 'file')} that did not come from the source." if given else None
