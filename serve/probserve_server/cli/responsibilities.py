"""`probserve responsibilities`."""

from pathlib import Path

import click

import probserve
from probserve_server.cli.batches import read_batches, row_columns, served_version
from probserve_server.cli.connection import with_client
from probserve_server.cli.output import Records, format_option
from probserve_server.cli.parameters import PATH, read_options
from probserve_server.errors import Unsupported
from probserve_server.readers.files import STDIN
from probserve_server.readers.options import ReadOptions


@click.command()
@click.argument("model")
@click.argument("file", type=PATH, default=STDIN)
@click.option("--impute", is_flag=True, help="Also print each row with its gaps filled.")
@read_options
@format_option
@with_client
def responsibilities(
    client: probserve.Client,
    model: str,
    file: Path,
    impute: bool,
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
    records = Records(format_name)
    with records.counting("Assigning"):
        for batch in read_batches(file, reading, version.values):
            with batch.naming_lines():
                result = client.responsibilities(model, batch.rows, impute=impute)
            columns = {"component": result.component, "log_prob": result.log_prob}
            columns |= {
                f"p_{index}": share for index, share in enumerate(result.responsibilities.T)
            }
            if impute:
                filled = row_columns("value", version.values, result.imputed)
                columns |= {f"imputed_{name}": cells for name, cells in filled.items()}
            records.write(columns)
