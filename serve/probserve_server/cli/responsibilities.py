"""`probserve responsibilities`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

import probserve
from probserve_server.cli.batches import Source, read_batches, served_version
from probserve_server.cli.connection import with_client
from probserve_server.cli.keeping import keep_option, with_kept
from probserve_server.cli.mixtures import accepts_new, row_columns, unseen_option
from probserve_server.cli.output import Records, format_option
from probserve_server.cli.parameters import PATH, read_options
from probserve_server.errors import Unsupported
from probserve_server.readers.files import STDIN
from probserve_server.readers.options import ReadOptions

if TYPE_CHECKING:
    from probserve_server.readers.kept import Kept


@click.command()
@click.argument("model")
@click.argument("file", type=PATH, default=STDIN)
@click.option("--impute", is_flag=True, help="Also print each row with its gaps filled.")
@unseen_option
@keep_option
@read_options
@format_option
@with_client
def responsibilities(
    client: probserve.Client,
    model: str,
    file: Path,
    impute: bool,
    unseen: str | None,
    kept: "Kept | None",
    reading: ReadOptions,
    format_name: str | None,
) -> None:
    """Print how likely each of a mixture's components is, for each row of FILE.

    FILE is a table: CSV, TSV, JSON, Excel, Parquet, Feather or .npy. Without it, standard input
    is read.
    """
    model, version = served_version(client, model)
    if "responsibilities" not in version.methods:
        raise Unsupported(f"{model} is of kind {version.kind}; only a mixture has responsibilities")
    records, source = (
        Records(format_name),
        Source(file, reading, accepts_new(version, unseen), kept),
    )
    with records.counting("Assigning"):
        for batch in read_batches(source, version.values):
            with batch.naming_lines():
                result = client.responsibilities(model, batch.rows, impute=impute, unseen=unseen)
            columns = {"component": result.component, "log_prob": result.log_prob}
            columns |= {
                f"p_{index}": share for index, share in enumerate(result.responsibilities.T)
            }
            if impute:
                filled = row_columns("value", version.values, result.imputed, batch.new_labels)
                columns |= {f"imputed_{name}": cells for name, cells in filled.items()}
            records.write(with_kept(kept.take(len(batch.lines)) if kept else {}, columns))
